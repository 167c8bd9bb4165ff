"""Gives freed memory back to the system, so that the daemon stays small between its rare busy moments."""

from __future__ import annotations

import ctypes
import gc
import math

from framedrift.daemon.outputs.output import Output
from framedrift.daemon.results import Result
from framedrift.estimators.arrays import Array
from framedrift.estimators.solving.ensemble import Model

_INTERVAL_S, _AFTER_AUDIT_S = 15, 0.5
"""An audit is what frees most on a steady track. The sweep waits a moment, so that no one frame bears both."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_THRIFTY_BYTES = {_M_MMAP_THRESHOLD: 900_000, _M_TRIM_THRESHOLD: 4_000_000}
"""Blocks of this size go back to the system as they are freed, and the heap's top does past this."""


class HeapTrimmer(Output):
    def __init__(self) -> None:
        gc.collect()
        gc.freeze()  # the libraries' own objects, which are most of what a collection would walk
        self._libc, self._due_s = ctypes.CDLL("libc.so.6"), -math.inf

    def thrifty(self, model: Model) -> Model:
        """The same model. A batch would leave the heap so full of holes that it took 45 MB, not 12.

        Fresh memory is slower to use, so large blocks are kept out of the heap only from the first run on.
        """

        def run(moving: Array, fixed: Array) -> Array | None:
            for parameter, size in _THRIFTY_BYTES.items():
                self._libc.mallopt(parameter, size)
            self._libc.malloc_trim(0)
            return model(moving, fixed)

        return run

    def result(self, result: Result) -> None:
        clock_s = result.frame.clock_s
        if "photometric" in result.estimate.signals:
            self._due_s = min(self._due_s, clock_s + _AFTER_AUDIT_S)
        if clock_s >= self._due_s:
            self._due_s = clock_s + _INTERVAL_S + _AFTER_AUDIT_S
            # A replaced tracker or decoder is megabytes in a few objects, too few to set off a collection.
            gc.collect()
            self._libc.malloc_trim(0)  # a search frees tens of megabytes, which the C library would keep
