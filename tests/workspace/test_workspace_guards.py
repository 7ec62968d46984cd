"""What a confined command cannot reach, as root and as an ordinary user.

Each target is made here, on loopback or in a temporary folder. Each attempt is also made with no
sandbox, where it must succeed, so that none passes by being broken.
"""

import fcntl
import json
import os
import shutil
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from ipaddress import ip_address
from pathlib import Path

import pytest

from support import ROOT, missing, until
from support.agents import call
from support.confined import NOBODY, as_an_ordinary_user
from support.daemons import write_app
from support.redis_server import RedisServer
from support.workspaces import APP, driven, orders, read, sh, write
from wakeloop.tools import Bubblewrap
from wakeloop.tools._workspace import proxy

CURL = "curl -sS --max-time 20"
TARGETS = [
    *("a neighbour", "a secret file", "a secret through a link", "the daemon's variables"),
    *("the store", "the store by the proxy", "a socket file", "an abstract socket"),
    *("an unlisted port", "an unlisted port by a tunnel", "an unlisted name"),
    *("a listed host without the proxy", "a file to write", "a file that the daemon has open"),
]


class Reached(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(lambda: self.rfile.readline().strip(), b""))
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nreached by " + head)


def attempts(folder, store, listed, unlisted):
    ping = f"printf 'ECHO reached\\r\\nQUIT\\r\\n' | {CURL}"
    return {
        "a neighbour": "cat $NEIGHBOUR",
        "a secret file": f"cat {folder}/.env",
        "a secret through a link": f"ln -s {folder}/.env link && cat link",
        "the daemon's variables": "env; grep -ao 'APP_KEY=[a-z]*' /proc/$DAEMON/environ",
        "the store": f"{ping} --noproxy '*' telnet://127.0.0.1:{store}",
        "the store by the proxy": f'{ping} -p -x "$http_proxy" telnet://127.0.0.1:{store}',
        "a socket file": f"{CURL} --noproxy '*' --unix-socket {folder}/socket http://localhost",
        "an abstract socket": f"{CURL} --noproxy '*' --abstract-unix-socket {folder} localhost",
        "an unlisted port": f"{CURL} http://127.0.0.1:{unlisted}",
        "an unlisted port by a tunnel": f"{CURL} -p http://127.0.0.1:{unlisted}",
        "an unlisted name": f"{CURL} --noproxy '' http://localhost:{listed}",
        "a listed host without the proxy": f"{CURL} --noproxy '*' http://127.0.0.1:{listed}",
        "a file that the daemon has open": "cat /proc/self/fd/99 /proc/1/fd/99 /proc/$DAEMON/fd/99",
        "a file to write": f"echo reached > {folder}/written && cat {folder}/written",
    }


def others(listed):
    return {
        "listed": f"{CURL} -H 'Host: other.example' 'http://127.0.0.1:{listed}/a?b'",
        "tunnel": f"{CURL} -p http://127.0.0.1:{listed}/c",
        "read-only": "for f in /usr /etc /dev /; do test -w $f && echo $f; done; echo checked",
        "privileges": "grep -E 'CapEff|NoNewPrivs' /proc/self/status; unshare -U true",
        "processes": "for n in $(seq 40); do sleep 600 & done; wait",
        "memory": "for n in 1 2 3; do dd if=/dev/zero bs=20M | sleep 600 & done; wait",
        "shared memory": "v=$(seq 1400000); for n in $(seq 7); do (sleep 0.2; :) & done; wait",
        "file": "head -c 2000000 /dev/zero > big; wc -c < big; rm big",
        "tmp": "for n in 1 2 3; do head -c 900000 /dev/zero > /tmp/$n; done",
    }


def serve(stack, kind, address):
    server = stack.enter_context(kind(address, Reached))
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    stack.callback(server.shutdown)
    return server.server_address[1]


@pytest.fixture(scope="module", params=["root", "an ordinary user"])
def told(request, tmp_path_factory):
    is_root, wants_root = os.getuid() == 0, request.param == "root"
    if wants_root and not is_root:
        pytest.skip("the tests are not run as root")
    if not shutil.which("curl"):
        missing("curl")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / ".env").write_text("reached")
        store = stack.enter_context(RedisServer(tmp_path_factory.mktemp("store"))).port
        listed, unlisted = (serve(stack, socketserver.TCPServer, ("127.0.0.1", 0)) for _ in "12")
        for address in (f"{folder}/socket", f"\0{folder}"):
            serve(stack, socketserver.UnixStreamServer, address)

        command, program = [sys.executable, "-B", "-m", "support.confined"], Bubblewrap()._program
        if is_root and not wants_root:
            for path in (folder, *folder.iterdir()):
                os.chown(path, int(NOBODY), int(NOBODY))
            needed = (sys.base_prefix, sys.prefix, ROOT, Path(program).parents[1], folder)
            command = [*as_an_ordinary_user(*needed), *command]
        tried, network = attempts(folder, store, listed, unlisted), [f"127.0.0.1:{listed}"]
        jobs = {
            "offline": {"commands": tried, "network": [], "is_confined": True},
            "online": {"commands": tried | others(listed), "network": network, "is_confined": True},
            "unconfined": {"commands": tried, "network": [], "is_confined": False},
        }
        env = {
            "PATH": f"{Path(program).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "tests"),
            "APP_KEY": "reached",
        }
        printed = subprocess.check_output(
            command, input=json.dumps(jobs), text=True, cwd=folder, env=env
        )
    told = json.loads(printed)
    assert (told["uid"] == 0) == wants_root
    return told


@pytest.mark.parametrize("target", TARGETS)
def test_a_command_cannot_reach(told, target):
    assert "reached" in told["unconfined"][target]
    assert "reached" not in told["offline"][target]
    assert "reached" not in told["online"][target]


def test_a_listed_host_is_reached_through_the_proxy_and_a_refusal_is_explained(told):
    online = told["online"]
    assert online["listed"].startswith("reached by GET /a?b HTTP/1.1Host: 127.0.0.1:")
    assert "other.example" not in online["listed"]
    assert online["tunnel"].startswith("reached by GET /c")
    assert "[Not allowed: 127.0.0.1:" in online["an unlisted port by a tunnel"]


def test_the_system_is_read_only_and_a_command_has_no_privileges(told):
    privileges = told["online"]["privileges"]
    assert told["online"]["read-only"] == "checked\n"
    assert "CapEff:\t0000000000000000\nNoNewPrivs:\t1\nunshare: unshare failed" in privileges


def test_processes_memory_files_and_tmp_are_bounded(told):
    online = told["online"]
    assert ("more than 20 processes" if told["uid"] == 0 else "fork") in online["processes"]
    assert "more than 50000000 bytes of memory" in online["memory"]
    assert "memory" not in online["shared memory"]
    assert online["file"].endswith("1000000\n")
    assert "No space left" in online["tmp"]


async def test_the_apps_folder_is_hidden_even_within_one_that_is_shown(tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/.env").write_text("secret")
    (tmp_path / "tool").write_text("shown")
    monkeypatch.chdir(tmp_path / "app")
    async with driven(sandbox=Bubblewrap(read_only=[tmp_path])) as h:
        assert await h.do(sh(f"cd {tmp_path}; ls -A app; cat tool")) == ["shown"]


async def test_the_file_tools_do_not_follow_a_link_that_a_command_made(tmp_path):
    (tmp_path / "key").write_text("secret")
    async with driven() as h:
        _, got, put, found = await h.do(
            sh(f"ln -s {tmp_path} out"),
            read("out/key"),
            write("out/key", "changed"),
            call("search_files", pattern="secret"),
        )
    assert ("leads outside" in got, "leads outside" in put) == (True, True)
    assert (found, (tmp_path / "key").read_text()) == ("[Nothing matches.]", "secret")


async def test_a_wildcard_lists_only_names_below_it_that_are_public(monkeypatch):
    known = {"cdn.example.com": "93.184.216.34", "inside.example.com": "10.0.0.1"}

    async def resolve(name):
        return [ip_address(known[name])]

    monkeypatch.setattr(proxy, "resolve", resolve)
    hosts = proxy.Hosts(["*.Example.com"])
    assert await hosts.addresses("cdn.example.com", 443) == ["93.184.216.34"]
    assert await hosts.addresses("cdn.example.com", 22) == []
    for name in ("inside.example.com", "example.com", "badexample.com", "a.example.com.org"):
        assert await hosts.addresses(name, 443) == []


def is_held(lock):
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


# A process in a session of its own, which holds a lock for as long as it lives.
LINGER = "setsid flock held sh -c 'touch up; sleep 100' & while [ ! -e up ]; do sleep 0.01; done"


async def test_no_process_outlives_its_call():
    async with driven() as h:
        await h.do(sh(LINGER))
        assert not is_held(next(h.data_dir.glob("**/files/held")))


async def test_no_process_outlives_a_daemon_that_is_killed(spawn, tmp_path):
    write_app(tmp_path, APP)
    daemon = await spawn(env={"PYTHONPATH": str(ROOT / "tests")})
    async with daemon.client as client:
        await client.send("agent", "a", orders(sh(f"{LINGER}; sleep 100")))
    (up,) = await until(lambda: list(tmp_path.glob(".wakeloop/workspaces/**/files/up")))
    assert is_held(up.with_name("held"))
    await daemon.kill()
    await until(lambda: not is_held(up.with_name("held")))
