"""The processes in a sandbox, as its own /proc shows them."""

import re
from contextlib import suppress
from pathlib import Path

# The kernel can drop the pages of ordinary files, so those do not count.
_HELD = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+) kB", re.MULTILINE)
_SHARE = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+) kB", re.MULTILINE)


class Processes:
    """Those that are there now."""

    def __init__(self, first: int) -> None:
        self._folders: list[Path] = []
        with suppress(OSError):  # the sandbox has just ended
            entries = Path(f"/proc/{first}/root/proc").iterdir()
            self._folders = [each for each in entries if each.name.isdigit()]

    def __len__(self) -> int:
        return len(self._folders)

    def hold_more_than(self, most: int) -> bool:
        """Memory that they share counts once. That is slow to measure, so it is done last."""
        held = {each: _bytes(each / "status", _HELD) for each in self._folders}
        return sum(held.values()) > most and sum(map(_share, held)) > most


def _share(process: Path) -> int:
    """A process may refuse to show its mappings, and then all that it holds counts."""
    return _bytes(process / "smaps_rollup", _SHARE) or _bytes(process / "status", _HELD)


def _bytes(file: Path, lines: re.Pattern[bytes]) -> int:
    with suppress(OSError):
        return 1024 * sum(map(int, lines.findall(file.read_bytes())))
    return 0
