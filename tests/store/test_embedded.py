import os
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import redis

from support import until
from support.daemons import write_app
from support.redis_server import program
from wakeloop import SetupError
from wakeloop._store.embedded.server import Embedded

APP = """
from wakeloop import Agent, App
from wakeloop.testing import Scripted
app = App([Agent("agent", model=Scripted(lambda request: str(len(request.messages))))])
"""


def server_pid(url):
    with redis.from_url(url) as client:
        return client.info()["process_id"]


async def test_it_is_adopted_after_a_kill_and_stopped_with_the_daemon(spawn, wakeloop, tmp_path):
    deep = tmp_path.joinpath(*["a rather long folder name, é"] * 6)
    deep.mkdir(parents=True)
    write_app(deep, APP)
    first = await spawn(redis=None, folder=deep)
    await first.client.send("agent", "k", "one", wait=30)
    url = (await wakeloop("store", "url", cwd=deep)).stdout.strip()
    pid = server_pid(url)
    await first.kill()

    second = await spawn(redis=None, folder=deep)
    assert server_pid(url) == pid
    assert await second.stop() == 0
    assert not Embedded(deep / ".wakeloop").is_running

    third = await spawn(redis=None, folder=deep)
    assert (await third.client.send("agent", "k", "two", wait=30)).result.text == "3"


async def test_it_is_private_synced_shared_and_started_again_if_it_dies(tmp_path):
    embedded = Embedded(tmp_path / "data")
    async with embedded.serving() as url:
        async with Embedded(tmp_path / "data").serving() as shared:
            assert shared == url
        with redis.from_url(url) as client:
            assert client.config_get("appendfsync") == {"appendfsync": "always"}
            assert client.config_get("port") == {"port": "0"}
            client.set("survivor", 1)
        assert stat.S_IMODE(embedded.socket.stat().st_mode) == 0o700

        def survived():
            try:
                return server_pid(url) != pid and redis.from_url(url).get("survivor")
            except redis.ConnectionError:
                return None

        os.kill(pid := server_pid(url), signal.SIGKILL)
        assert await until(survived) == b"1"
    assert not embedded.is_running


_AS_NOBODY = """
import asyncio, os, pathlib, sys
from wakeloop import SetupError
from wakeloop._store.embedded.server import Embedded
from wakeloop import SetupError
from wakeloop._store.redis.link import Link

async def ping(folder):
    async with Embedded(pathlib.Path(folder)).serving() as url:
        link = Link(url)
        print(os.getuid(), await link.call("PING"))
        await link.close()

asyncio.run(ping(sys.argv[1]))  # as root first, so that all it needs is imported
os.setgid(65534)
os.setuid(65534)
asyncio.run(ping(sys.argv[2]))
"""


@pytest.mark.skipif(
    os.getuid() != 0, reason="the tests above already ran as a user who is not root"
)
def test_it_works_for_a_user_who_is_not_root(tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        home = Path(name)
        subprocess.run(["cp", "-a", program("valkey").parents[1], home / "env"], check=True)
        os.chown(home, 65534, 65534)
        command = [sys.executable, "-c", _AS_NOBODY, tmp_path, home / ("deep" * 30)]
        env = {"PATH": str(home / "env" / "bin"), "HOME": name}
        done = subprocess.run(command, env=env, cwd=home, capture_output=True, text=True)
    assert done.stdout.splitlines()[1:] == ["65534 b'PONG'"], done.stderr


@pytest.mark.parametrize("kind", ["valkey", "redis-7.0"])
@pytest.mark.parametrize("cut", [3, 14, 20])
async def test_a_write_that_a_crash_tore_does_not_come_back(tmp_path, monkeypatch, kind, cut):
    monkeypatch.setenv("PATH", str(program(kind).parent))
    two_writes = "redis.call('XADD', 'log', '1-0', 'v', ARGV[1]) redis.call('SET', 'head', ARGV[1])"

    async def restart_and_write(value=None):
        async with Embedded(tmp_path).serving() as url:
            with redis.from_url(url) as client:
                return client.eval(two_writes, 0, value) if value else client.xrange("log")

    await restart_and_write("torn")
    (file,) = tmp_path.glob("store/appendonlydir/*.incr.aof")
    os.truncate(file, file.stat().st_size - cut)
    await restart_and_write("acknowledged")
    assert await restart_and_write() == [(b"1-0", {b"v": b"acknowledged"})]


async def test_damage_in_the_middle_of_the_file_is_refused_and_not_cut_away(tmp_path):
    async with Embedded(tmp_path).serving() as url:
        with redis.from_url(url) as client:
            for value in ("first", "second"):
                client.eval("redis.call('SET', 'a', ARGV[1]) redis.call('SET', 'b', 1)", 0, value)
    (file,) = tmp_path.glob("store/appendonlydir/*.incr.aof")
    file.write_bytes(damaged := file.read_bytes().replace(b"$5\r\nfirst", b"#5\r\nfirst"))
    with pytest.raises(SetupError, match="did not start"):
        async with Embedded(tmp_path).serving():
            pass
    assert file.read_bytes() == damaged
