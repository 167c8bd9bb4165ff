"""What the C library does with freed memory. Fresh memory is slow to use, and kept memory is resident."""

from __future__ import annotations

import ctypes
import platform

_LIBC = ctypes.CDLL("libc.so.6") if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed(*, block_bytes: int, top_bytes: int) -> None:
    """A larger block goes back to the system as it is freed, and so does more than that at the heap's top."""
    if _LIBC:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, block_bytes)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, top_bytes)


def trim() -> None:
    """Give back all that is free."""
    if _LIBC:
        _LIBC.malloc_trim(0)
