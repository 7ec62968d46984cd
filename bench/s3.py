"""A real S3 server on loopback: SeaweedFS, whose program is `weed`. The tests use it too."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

from .processes import HOST, free_port
from .trial import BenchError

BUCKET = "cold"
_KEY, _SECRET, _REGION = "a-dummy-key", "a-dummy-secret", "us-east-1"
_OPTIONS = (
    *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", f"-ip={HOST}", f"-ip.bind={HOST}"),
    *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64"),
    *("-volume.max=30", "-volume.preStopSeconds=0"),
)


def variables(port: int) -> dict[str, str]:
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_REGION": _REGION,
        "AWS_ACCESS_KEY_ID": _KEY,
        "AWS_SECRET_ACCESS_KEY": _SECRET,
    }


@contextmanager
def serving(
    program: str | Path, folder: Path, free_port: Callable[[], int] = free_port
) -> Iterator[int]:
    """Gives its port, once `BUCKET` can be written to."""
    credentials = [{"accessKey": _KEY, "secretKey": _SECRET}]
    identity = {"name": "wakeloop", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {part: free_port() for part in ("s3", "filer", "master", "volume")}
    command = [str(program), "server", f"-dir={folder}", *_OPTIONS]
    for part, port in ports.items():
        command += [f"-{part}.port={port}", f"-{part}.port.grpc={free_port()}"]
    environment, quiet = {"TMPDIR": str(folder), "HOME": str(folder)}, subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=quiet, stderr=quiet) as weed:
        try:
            deadline = time.monotonic() + 120
            while not _makes_bucket(ports["filer"], ports["s3"]):
                if weed.poll() is not None or time.monotonic() > deadline:
                    raise BenchError("The S3 server did not start.")
                time.sleep(0.1)
            yield ports["s3"]
        finally:
            weed.kill()


def _makes_bucket(filer_port: int, port: int) -> bool:
    with suppress(OSError, BaseError):
        filer = HTTPConnection(HOST, filer_port, timeout=10)
        filer.request("POST", f"/buckets/{BUCKET}/")  # a bucket is one of its folders
        filer.getresponse().read()
        filer.close()
        bucket = S3Store(
            BUCKET,
            endpoint=f"http://{HOST}:{port}",
            region=_REGION,
            access_key_id=_KEY,
            secret_access_key=_SECRET,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )
        bucket.put("ready", b"ready")
        return True
    return False
