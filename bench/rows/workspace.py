"""What a confined command costs with its checkpoint, and what a one-line edit stores."""

import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from itertools import count, pairwise
from pathlib import Path

from wakeloop import Agent, App, ToolCall
from wakeloop.models import ModelRequest
from wakeloop.testing import Scripted

from ..figures import Line, Results, Target
from ..ours.daemon import Daemon, serving
from ..processes import until
from ..row import OURS, Row, Trial
from ..sizes import QUICK, Size
from ..stopwatch import wall_clock
from ..trial import BenchError, Sample, Stage, expect

_FLOOR = "bare bubblewrap plus `git status`"
_CALLS = 20
_BARE = """bwrap --unshare-all --unshare-user --disable-userns --die-with-parent --new-session
    --cap-drop ALL --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib
    --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp --bind . /workspace
    /bin/sh -c true""".split()  # noqa: SIM905
_CALL = {
    "true": ToolCall("run_command", args={"command": "true"}),
    "edit": ToolCall(
        "edit_file", args={"path": "0/0.py", "old_text": "value_7 =", "new_text": "seven ="}
    ),
}


def _repository(stage: Stage, files: int) -> Path:
    """Folders of 100 files, of 100 lines each."""
    root, numbers = Path(stage.folder) / "origin", count()
    for number in range(files):
        (folder := root / str(number // 100)).mkdir(parents=True, exist_ok=True)
        lines = (f"value_{line} = {next(numbers)}\n" for line in range(100))
        (folder / f"{number}.py").write_text("".join(lines))
    identity = ["-c", "user.name=bench", "-c", "user.email=bench@localhost"]
    for command in (["init", "-qb", "main"], ["add", "."], [*identity, "commit", "-qm", "Files"]):
        subprocess.run(["git", *command], cwd=root, check=True)
    return root


def app() -> App:
    """A message such as "true 20" has it make that call that often. It answers with the times."""
    from wakeloop.tools import Repository, Workspace  # other rows run on commits that lack them

    asked_at: list[float] = []

    def script(request: ModelRequest) -> ToolCall | str:
        if request.messages[-1].role == "user":
            asked_at.clear()
        asked_at.append(wall_clock())
        name, times = next(m for m in reversed(request.messages) if m.role == "user").text.split()
        if len(asked_at) > int(times):
            return " ".join(map(str, asked_at))
        return ToolCall(_CALL[name].name, args=_CALL[name].args)

    repository = Repository(str(Path("origin").absolute()), "main")
    workspace = Workspace(repo=lambda _: repository)
    return App([Agent("coder", model=Scripted(script), workspace=workspace)])


async def _calls(daemon: Daemon, run: int, name: str, times: int) -> list[float]:
    """The seconds from each model call to the next, which include the engine's commits."""
    await daemon.client.send("coder", "bench", f"{name} {times}")

    async def has_answered() -> bool:
        state = await daemon.client.state("coder", "bench")
        return state.run_number == run and state.status == "idle"

    await until("the calls to end", has_answered, 0.5)
    messages = (await daemon.client.state("coder", "bench")).messages
    expect("Failed calls", [m.text for m in messages if m.is_error], [])
    moments = [float(each) for each in messages[-1].text.split()]
    expect("Calls", len(moments) - 1, times)
    return [later - earlier for earlier, later in pairwise(moments)]


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


async def measure(stage: Stage, files: int) -> Sample:
    _repository(stage, files)
    archive = Path(stage.folder) / "archive"
    async with serving(stage, app, WAKELOOP_ARCHIVE=str(archive)) as daemon:
        await _calls(daemon, 1, "true", 1)
        _outwait_the_index()
        seconds, before = await _calls(daemon, 2, "true", _CALLS), _bytes_in(archive)
        await _calls(daemon, 3, "edit", 1)
    stored = _bytes_in(archive) - before
    expect("Whether the edit reached the archive", stored > 0, True)
    return {"wall_ms": 1000 * statistics.median(seconds), "stored_kb": stored / 1000}


def _outwait_the_index() -> None:
    """Git reads in full every file that is as new as its index, to the second."""
    time.sleep(1.1)


async def floor(stage: Stage, files: int) -> Sample:
    if not shutil.which("bwrap"):
        raise BenchError("It needs bwrap. On Debian: apt install bubblewrap")
    root, seconds = _repository(stage, files), []
    _outwait_the_index()
    for _ in range(_CALLS):
        began = wall_clock()
        subprocess.run(_BARE, cwd=root, check=True)
        changes = subprocess.check_output(["git", "status", "--porcelain"], cwd=root)
        seconds.append(wall_clock() - began)
        expect("Changes", changes, b"")
    return {"wall_ms": 1000 * statistics.median(seconds)}


def _files(size: Size) -> int:
    return 200 if size == QUICK else 5000


def _trials(size: Size) -> Iterator[Trial]:
    yield Trial(OURS, measure, {"files": _files(size)}, most=3)
    yield Trial(_FLOOR, floor, {"files": _files(size)}, "baseline", most=3)


def _lines(results: Results, size: Size) -> Iterator[Line]:
    yield Line(
        f"A confined `true`, with its checkpoint, in a checkout of {_files(size):,} files",
        results.figure(OURS, "wall_ms", "ms"),
        results.other(_FLOOR, "wall_ms", "ms"),
        Target("at most", 3),
    )
    yield Line(
        "Stored for a one-line edit",
        results.figure(OURS, "stored_kb", "kB"),
        target=Target("under", 10, "kB"),
    )


ROW = Row(_trials, _lines)
