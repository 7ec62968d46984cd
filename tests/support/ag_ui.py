"""The real `@ag-ui/client`, in Node.js, at the version that examples/shop-chat asks for."""

import asyncio
import fcntl
import json
import shutil
import subprocess
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

from support import ROOT, missing, until

EXAMPLE = ROOT / "examples" / "shop-chat"
_FOLDER = ROOT / ".venv" / "ag-ui"


def node_modules():
    if not shutil.which("npm"):
        missing("npm")
    _FOLDER.mkdir(exist_ok=True)
    wanted, stamp = (EXAMPLE / "package.json").read_text(), _FOLDER / "installed"
    with (_FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            (_FOLDER / "package.json").write_text(wanted)
            quiet = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
            subprocess.run(["npm", "install", *quiet], cwd=_FOLDER, check=True)
            stamp.write_text(wanted)
    return _FOLDER / "node_modules"


@asynccontextmanager
async def node():
    """Yields a function of a URL, a thread's id and a token, which gives a new `Chat`."""
    script, chats = Path(__file__).with_suffix(".cjs"), {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 2**26}
    process = await asyncio.create_subprocess_exec("node", script, node_modules(), **pipes)

    async def listen():
        async for line in process.stdout:
            said = json.loads(line)
            chats[said.pop("chat")].hear(**said)

    def open_chat(url, thread, token):
        chat = Chat(process.stdin, url=url, threadId=thread, token=token)
        return chats.setdefault(chat.id, chat)

    listening = asyncio.create_task(listen())
    yield open_chat
    process.kill()
    await process.wait()
    await listening


def user(content, id=None):
    return {"id": id or uuid.uuid4().hex, "role": "user", "content": content}


class Chat:
    """One `HttpAgent`. A run sets `messages`, `state`, `interrupts`, `result` and `error`."""

    def __init__(self, pipe, **options):
        self.id, self._pipe, self.options = uuid.uuid4().hex, pipe, options
        self.events, self._is_running = [], False

    def hear(self, event=None, done=None):
        if event:
            self.events.append(event)
        else:
            vars(self).update(done, _is_running=False)

    def _tell(self, **command):
        self._pipe.write(json.dumps({"chat": self.id, **self.options, **command}).encode() + b"\n")

    def start(self, *add, **parameters):
        """`messages=` and `state=` replace what it holds. The rest goes to `runAgent`."""
        self.events, self._is_running = [], True
        self._tell(add=[user(m) if isinstance(m, str) else m for m in add], parameters=parameters)

    def abort(self):
        self._tell(abort=True)

    async def ended(self):
        await until(lambda: not self._is_running)
        assert self.warnings == []  # it warns of whatever it has to strip or repair
        return self

    async def run(self, *add, **parameters):
        self.start(*add, **parameters)
        await self.ended()
        assert self.error is None
        return self

    async def refusal(self, *add, **parameters):
        self.start(*add, **parameters)
        return (await self.ended()).error

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    @property
    def streamed(self):
        return [event["delta"] for event in self.of("TEXT_MESSAGE_CONTENT")]

    @property
    def texts(self):
        return [message.get("content", "") for message in self.messages]
