"""The C allocator's settings, for a process that is only a daemon."""

import ctypes
import platform

from .._config import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def return_large_blocks() -> None:
    """Once glibc has freed a block of up to 32 MiB, it keeps all later ones of that size for reuse.

    A few large attachments would then leave the process hundreds of MiB larger for good.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 4 * MIB)
