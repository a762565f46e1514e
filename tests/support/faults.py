"""A daemon with tools/faults.c preloaded."""

import ctypes
import errno
import mmap

from support.daemon import Daemon
from support.paths import QUANTD

KILL = -1


class Control(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int)
        for name in ("calls", "first", "end", "error", "stalls", "seconds", "shared")
    )


class FaultyDaemon(Daemon):
    def __init__(self, data, **variables):
        path = data.with_suffix(".faults")
        path.write_bytes(bytes(ctypes.sizeof(Control)))
        with path.open("r+b") as file:
            self.faults = Control.from_buffer(mmap.mmap(file.fileno(), 0))
        self.preloaded = {"LD_PRELOAD": str(QUANTD.parent / "tests/faults.so"), "FAULTS": str(path)}
        super().__init__(data, **self.preloaded, **variables)

    def fail_at(self, point, error, count=1):
        faults = self.faults
        faults.calls, faults.first, faults.error, faults.end = 0, point, error, point + count

    def fill_disk(self):
        self.fail_at(0, errno.ENOSPC, 2**31 - 1)

    def heal(self):
        """Returns how many calls could have failed."""
        self.faults.end = 0
        return self.faults.calls
