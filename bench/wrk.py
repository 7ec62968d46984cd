"""Load a webhook with wrk."""

import asyncio
import json
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

from .deliveries import CONNECTIONS, DELIVERIES, ID_HEADER, PATH
from .stopwatch import Times
from .trial import Sample, expect


class Load(NamedTuple):
    answered: int
    seconds: float
    p99_ms: float

    def sample(self, cpu_seconds: float) -> Sample:
        cpu_us = 1e6 * cpu_seconds / self.answered
        return {"per_s": self.answered / self.seconds, "p99_ms": self.p99_ms, "cpu_us": cpu_us}

    def applied_sample(self, elapsed: Times, redis_cpu_seconds: float) -> Sample:
        """For a server that took `elapsed` to accept the load and to apply it too."""
        return self.sample(elapsed.cpu) | {
            "applied_per_s": self.answered / elapsed.wall,
            "all_cpu_us": 1e6 * (elapsed.cpu + redis_cpu_seconds) / self.answered,
        }


async def load(url: str, seconds: int, folder: str) -> Load:
    file = Path(folder) / "requests"
    file.write_bytes(b"\0".join(_request(headers, body) for headers, body in DELIVERIES))
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout", "60s"]
    script = Path(__file__).with_suffix(".lua")
    wrk = await asyncio.create_subprocess_exec(
        "wrk", *options, "-s", script, url, "--", file, stdout=PIPE
    )
    output, _ = await wrk.communicate()
    expect("wrk's exit status", wrk.returncode, 0)
    answered, errors, microseconds, p99 = json.loads(output.splitlines()[-1])
    expect("Deliveries that failed", errors, 0)
    return Load(answered, microseconds / 1e6, p99 / 1000)


def _request(headers: dict[str, str], body: bytes) -> bytes:
    fields = {"Host": "localhost", **headers, "Content-Length": len(body), ID_HEADER: "<id>"}
    lines = [f"POST {PATH} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body
