"""A real Gitea on loopback, run by root or by anyone else."""

import asyncio
import os
import pwd
import shutil
import subprocess
import tempfile
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import aiohttp
import anyio
import platformdirs

from support import free_port, until
from support.daemons import SECRET
from wakeloop._store.embedded.install import install_server

# The owner of every repository, the agent's account, and somebody who has no rights.
USERS = ("ann", "bot", "eve")
PASSWORD = "password-for-tests"
CONFIG = """
RUN_MODE = prod
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
[queue]
TYPE = channel
[indexer]
ISSUE_INDEXER_TYPE = db
[webhook]
ALLOWED_HOST_LIST = loopback
DELIVER_TIMEOUT = 60
[api]
MAX_RESPONSE_ITEMS = 2
[cron.update_checker]
ENABLED = false
[repository]
DISABLE_MIGRATIONS = true
[openid]
ENABLE_OPENID_SIGNIN = false
"""
EVENTS = ["push", "pull_request", "issues", "status", "workflow_run", "workflow_job"]


def _program():
    cache = platformdirs.user_cache_path("wakeloop") / "gitea"
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, install_server(cache, "gitea", "=1.25.5")).result()


class GiteaServer:
    def __enter__(self):
        # Not under pytest's folder: Gitea will not run as root, and `nobody` may not enter that.
        self.folder = folder = Path(tempfile.mkdtemp(prefix="gitea-"))
        port = free_port()
        self.url, self.tokens = f"http://127.0.0.1:{port}", {}
        owner = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
        shutil.copy(_program(), folder / "gitea")
        (folder / "app.ini").write_text(CONFIG.format(folder=folder, port=port))
        for path in (folder, folder / "app.ini"):
            os.chown(path, owner.pw_uid, owner.pw_gid)
        gitea = [folder / "gitea", "-c", folder / "app.ini"]
        options = {
            "env": {"PATH": os.defpath, "HOME": str(folder), "USER": owner.pw_name},
            "cwd": folder,
            "user": owner.pw_uid,
            "group": owner.pw_gid,
        }
        subprocess.check_output([*gitea, "migrate"], **options)
        for user in USERS:
            account = [
                "--username",
                user,
                "--password",
                PASSWORD,
                "--email",
                f"{user}@example.test",
            ]
            flags = ["--must-change-password=false", "--access-token"]
            said = subprocess.check_output(
                [*gitea, "admin", "user", "create", *account, *flags], text=True, **options
            )
            self.tokens[user] = said.split()[-1]
        with (folder / "log.txt").open("wb") as log:
            self._process = subprocess.Popen([*gitea, "web"], stdout=log, stderr=log, **options)
        while not self._is_up():
            assert self._process.poll() is None, (folder / "log.txt").read_text()
            time.sleep(0.05)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _is_up(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"{self.url}/api/healthz"):
            return True
        return False

    async def api(self, method, path, user="ann", **body):
        headers = {"Authorization": f"Bearer {self.tokens[user]}"}
        url = f"{self.url}/api/v1{path}"
        async with aiohttp.request(method, url, headers=headers, json=body or None) as response:
            assert response.ok, f"{method} {path}: {response.status} {await response.text()}"
            return await response.json(content_type=None)


class Repository:
    """A new repository of ann's, to which the bot may write, and her own clone of it."""

    def __init__(self, server, folder):
        self.server, self.clone = server, folder
        self.name = f"ann/shop-{uuid.uuid4().hex[:6]}"
        self.bare = server.folder / "data" / "gitea-repositories" / f"{self.name}.git"

    async def create(self, files):
        name = self.name.partition("/")[2]
        await self.server.api("POST", "/user/repos", name=name, default_branch="main")
        await self.api("PUT", "/collaborators/bot", permission="write")
        self._skip_idle_hooks()
        self.clone.mkdir()
        await self.git("init", "-b", "main")
        await self.commit(files)
        remote = self.server.url.replace("//", f"//ann:{self.server.tokens['ann']}@")
        await self.git("remote", "add", "origin", f"{remote}/{self.name}.git")
        return self

    def _skip_idle_hooks(self):
        """Each hook starts Gitea's large program, which costs most of a test's time.

        `update` only guards refs/pull/, and the others do nothing for Gitea's own pushes.
        """
        (self.bare / "hooks" / "update").unlink()
        for name in ("pre-receive", "post-receive"):
            shebang, rest = (hook := self.bare / "hooks" / name).read_text().split("\n", 1)
            hook.write_text(f'{shebang}\n[ "$GITEA_INTERNAL_PUSH" = true ] && exit\n{rest}')

    async def api(self, method, path, user="ann", **body):
        return await self.server.api(method, f"/repos/{self.name}{path}", user, **body)

    async def git(self, *args):
        identity = ["-c", "user.name=Ann", "-c", "user.email=ann@example.test"]
        env = {"PATH": os.environ["PATH"], "HOME": str(self.clone)}
        done = await anyio.run_process(["git", *identity, *args], cwd=self.clone, env=env)
        return done.stdout.decode().strip()

    async def commit(self, files, message="Change some files"):
        for name, text in files.items():
            (self.clone / name).write_text(text)
        await self.git("add", ".")
        await self.git("commit", "-m", message)

    async def branch(self, name, files):
        await self.git("checkout", "-b", name, "main")
        await self.commit(files, f"Work on {name}")

    async def push(self):
        async def is_known():
            return not (await self.api("GET", ""))["empty"]

        await self.git("push", "--all", "origin")
        await until(is_known, timeout=60)  # Gitea notes a push a moment after it has taken it

    async def send_webhooks_to(self, url, events=EVENTS):
        config = {"url": url, "content_type": "json", "secret": SECRET}
        hook = {"type": "gitea", "active": True, "events": events, "config": config}
        return await self.api("POST", "/hooks", **hook)

    async def open_pull_request(self, branch, user="ann", body="It adds up the prices."):
        pull = {"head": branch, "base": "main", "title": f"Work on {branch}", "body": body}
        return await self.api("POST", "/pulls", user, **pull)

    async def fail_ci(self, sha):
        status = {"state": "failure", "context": "ci", "description": "test_total failed"}
        await self.api("POST", f"/statuses/{sha}", **status)
