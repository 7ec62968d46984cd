"""A real S3 server, SeaweedFS from conda-forge, on loopback."""

import asyncio
import json
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import platformdirs
from obstore.exceptions import BaseError
from obstore.store import S3Store

from support import free_port
from wakeloop._store.embedded.install import install_server

BUCKET = "cold"
_KEY, _SECRET = "key-for-tests", "s3-secret-for-tests"


def _program():
    cache = platformdirs.user_cache_path("wakeloop") / "seaweedfs"
    with ThreadPoolExecutor() as thread:  # the caller may be inside an event loop
        return thread.submit(
            asyncio.run, install_server(cache, "weed", "=4.18", "seaweedfs")
        ).result()


class S3Server:
    def __init__(self, folder):
        self._folder, self.port, self._filer = folder, free_port(), free_port()
        self.env = self.env_at(self.port)
        credentials = [{"accessKey": _KEY, "secretKey": _SECRET}]
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = {
            "s3": self.port,
            "filer": self._filer,
            "master": free_port(),
            "volume": free_port(),
        }
        self._command = [_program(), "server", f"-dir={folder}", "-s3", "-s3.config=s3.json"]
        self._command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
        self._command += ["-master.telemetry=false", "-master.peers=none", "-volume.max=30"]
        self._command += ["-master.volumeSizeLimitMB=64", "-volume.preStopSeconds=0"]
        for part, port in ports.items():
            self._command += [f"-{part}.port={port}", f"-{part}.port.grpc={free_port()}"]

    @staticmethod
    def env_at(port):
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
        }

    def bucket(self):
        config = {name.lower(): value for name, value in self.env.items()}
        options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
        return S3Store(BUCKET, config=config, **options)

    def __enter__(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = {"TMPDIR": str(self._folder), "HOME": str(self._folder)}
        self._process = subprocess.Popen(self._command, cwd=self._folder, env=env, **quiet)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, BaseError):
                socket.create_connection(("127.0.0.1", self.port)).close()
                with suppress(OSError):  # a bucket is a folder of the filer's, and may exist
                    url = f"http://127.0.0.1:{self._filer}/buckets/{BUCKET}/"
                    direct.open(urllib.request.Request(url, method="POST")).close()
                self.bucket().put("ready", b"ready")
                return self
            time.sleep(0.1)
        self.__exit__()
        raise AssertionError("the S3 server did not start")

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
