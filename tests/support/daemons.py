"""A daemon to talk to, in this process or in one of its own."""

import hashlib
import hmac
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import uuid
from typing import NamedTuple

import aiohttp
import yarl

from support import until
from wakeloop import ApiError, Client

TOKEN = "token-for-tests"
SECRET = "secret-for-tests"
WAKELOOP = [sys.executable, "-m", "wakeloop"]


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Running:
    url: str

    @property
    def client(self):
        return Client(self.url, token=TOKEN)

    async def http(self, method, path, headers=None, **options):
        url = yarl.URL(self.url + path, encoded=True)
        async with aiohttp.request(method, url, headers=headers, **options) as response:
            return Answer(response.status, response.headers, await response.read())

    async def api(self, method, path, headers=None, **options):
        headers = {"Authorization": f"Bearer {TOKEN}", **(headers or {})}
        return await self.http(method, path, headers, **options)

    async def webhook(self, query="", headers=None, **options):
        headers = {"Authorization": f"Bearer {SECRET}", **(headers or {})}
        return await self.http("POST", f"/webhooks/webhook?{query}", headers, **options)

    async def github(self, event, body, **options):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = github_headers(event, body, **options)
        return await self.http("POST", "/webhooks/github", headers, data=body)

    async def state_when(self, agent, key, condition):
        async def met():
            try:
                state = await client.state(agent, key)
            except ApiError:
                return None
            return condition(state) and state

        async with self.client as client:
            return await until(met)

    async def rested(self, agent, key, run=1):
        return await self.state_when(agent, key, lambda s: s.outcome and s.run_number >= run)

    async def records(self, agent, key, kind=None):
        async with self.client as client:
            records = [
                each async for commit in client.log(agent, key) for each in commit["records"]
            ]
        return [record for record in records if kind in (None, record["type"])]


def github_headers(event, body, secret=SECRET, delivery=None, content_type="application/json"):
    signature = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    return {
        "Content-Type": content_type,
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": delivery or str(uuid.uuid4()),
        "X-Hub-Signature-256": f"sha256={signature}",
    }


class InProcess(Running):
    def __init__(self, daemon):
        self.daemon, self.url, self.engine = daemon, daemon.url, daemon.service.engine


class Process(Running):
    """`wakeloop serve`, run in `folder` on the file `app.py` that is there."""

    def __init__(self, folder, *options, env=None, app="app.py"):
        self._log = folder / f"daemon-{uuid.uuid4().hex[:6]}.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*WAKELOOP, "serve", app, "--port", "0", *map(str, options)],
                cwd=folder,
                env={**os.environ, "WAKELOOP_TOKEN": TOKEN, **(env or {})},
                stdout=log,
                stderr=log,
            )

    @property
    def output(self):
        return self._log.read_text()

    async def ready(self):
        def address():
            assert self.process.poll() is None, self.output
            return re.search(r"Serving .* at (http://\S+)", self.output)

        self.url = (await until(address, timeout=60))[1]
        return self

    async def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        await until(lambda: self.process.poll() is not None, timeout=60)
        return self.process.returncode

    async def kill(self):
        await self.stop(signal.SIGKILL)


def write_app(folder, source):
    (folder / "app.py").write_text(textwrap.dedent(source))
