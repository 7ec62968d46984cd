"""Real Valkey and Redis servers, from conda-forge, on loopback."""

import asyncio
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import platformdirs
import redis

from support import free_port
from wakeloop._store.embedded.install import VALKEY_VERSIONS, install_server

_CACHE = platformdirs.user_cache_path("wakeloop")
_PACKAGES = {"valkey": ("valkey-server", VALKEY_VERSIONS), "redis-7.0": ("redis-server", "=7.0")}


@cache
def program(kind):
    with ThreadPoolExecutor() as thread:  # the caller may be inside an event loop
        return thread.submit(asyncio.run, install_server(_CACHE / kind, *_PACKAGES[kind])).result()


class RedisServer:
    def __init__(self, folder, *options, kind="valkey"):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = [program(kind), "--bind", "127.0.0.1", "--port", str(self.port)]
        self._command += ["--dir", folder, "--save", "", "--appendonly", "yes", *options]

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        with redis.Redis.from_url(self.url) as client:
            while True:
                assert self._process.poll() is None, "the server did not start"
                try:
                    client.ping()
                    return self
                except redis.AuthenticationError:
                    return self
                except redis.ConnectionError:
                    time.sleep(0.01)

    def kill(self):
        self._process.kill()
        self._process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()
