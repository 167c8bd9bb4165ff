"""Gives freed memory back to the system, so that the daemon stays small between its rare busy moments."""

from __future__ import annotations

import gc
import math

from framedrift.daemon.outputs.output import Output
from framedrift.daemon.results import Result
from framedrift.daemon.system import heap
from framedrift.estimators.arrays import Array
from framedrift.estimators.solving.ensemble import Model

_INTERVAL_S, _AFTER_AUDIT_S = 15, 0.5
"""An audit is what frees most on a steady track. The sweep waits a moment, so that no one frame bears both."""


class HeapTrimmer(Output):
    def __init__(self) -> None:
        gc.collect()
        gc.freeze()  # the libraries' own objects, which are most of what a collection would walk
        self._due_s, self._thrifty = -math.inf, False

    def thrifty(self, model: Model) -> Model:
        """The same model. A batch would leave the heap so full of holes that it took 45 MB, not 12.

        Large blocks stay out of the heap only until the next sweep: in fresh memory, JPEG frames cost 40% more.
        """

        def run(moving: Array, fixed: Array) -> Array | None:
            self._thrifty = True
            heap.keep_freed(block_bytes=900_000, top_bytes=4_000_000)
            heap.trim()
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
            heap.trim()  # a search frees tens of megabytes, which the C library would keep
            if self._thrifty:
                self._thrifty = False
                heap.keep_freed(block_bytes=32_000_000, top_bytes=32_000_000)
