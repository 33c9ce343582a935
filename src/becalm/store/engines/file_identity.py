"""Telling a file from a copy that was put in its place."""

import ctypes
import os
import struct
from pathlib import Path

_AT_FDCWD, _STATX_BTIME, _STATX_SIZE, _BTIME_AT = -100, 0x800, 256, 80


def of(path: Path) -> str:
    """Stays the same while the file is written, renamed or mounted again, and differs for any copy.

    The time of birth comes first, because a new file often gets the inode of the one that was just removed.
    """
    buffer = ctypes.create_string_buffer(_STATX_SIZE)
    statx = getattr(ctypes.CDLL(None), "statx", None)  # On Linux, os.stat leaves that time out.
    found = statx is not None and statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, buffer) == 0
    if found and struct.unpack_from("I", buffer)[0] & _STATX_BTIME:
        return "{}.{:09}".format(*struct.unpack_from("qI", buffer, _BTIME_AT))
    status = path.stat()
    return f"{status.st_ino}-{getattr(status, 'st_birthtime', '')}"
