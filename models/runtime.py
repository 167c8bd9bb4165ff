"""Loads the ONNX model when it is first needed, on the best provider there is. Its failure never stops tracking."""

from __future__ import annotations

import hashlib
import logging
import os
import signal
import subprocess
import sys
from functools import cache, cached_property
from importlib.metadata import distributions
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.image.cells import CELLS, SIDE_PX

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime loads
log = logging.getLogger("framedrift")
SHIPPED = Path(str(files("framedrift.models") / "homography.onnx"))
_TRIAL = (sys.executable, "-c", "import onnxruntime")
_CRASHES = [-each for each in (signal.SIGILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE)]
_PREFERRED = ("TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider")


@cache
def _tried() -> int:
    """The exit status of importing the library in another process."""
    return subprocess.run(_TRIAL, capture_output=True).returncode


def providers(available: list[str], cache: Path | None, weights: bytes) -> list[tuple[str, dict[str, object]]]:
    """TensorRT takes minutes to build its engine, so that is kept. It would take any model's for its own."""
    cache = cache and cache / hashlib.sha256(weights).hexdigest()[:16]
    if cache and _PREFERRED[0] in available:
        cache.mkdir(parents=True, exist_ok=True)
    kept: dict[str, object] = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache)} if cache else {}
    return [(name, kept if name == _PREFERRED[0] else {}) for name in _PREFERRED if name in available]


class OnnxModel:
    """An `estimators.ensemble.Model`."""

    def __init__(self, path: Path | None = None, cache: Path | None = None, wary: bool = False, batch: int = 2) -> None:
        """A `wary` one tries the library in another process first: built for the wrong board, it kills Python."""
        self.path, self._cache, self._wary, self._batch = path or SHIPPED, cache, wary, batch
        self.provider: str | None = None
        self.failure: str | None = None

    @cached_property
    def _session(self) -> Any:
        try:
            if self._wary and (status := _tried()) in _CRASHES:
                raise ImportError(f"onnxruntime crashes on this box ({signal.strsignal(-status)})")
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = options.inter_op_num_threads = 1
            # Fallbacks are rare, so memory counts for more than time. The defaults take 50 MB for a batch, not 15.
            options.enable_cpu_mem_arena = options.enable_mem_pattern = False
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
            options.log_severity_level = 4
            chosen = providers(onnxruntime.get_available_providers(), self._cache, self.path.read_bytes())
            session = onnxruntime.InferenceSession(self.path, options, providers=chosen)
            for batch in 1, self._batch if chosen[0][0] == _PREFERRED[0] else 2:  # TensorRT builds for the sizes seen
                blank = np.zeros((batch, 3, SIDE_PX, SIDE_PX), np.float32)
                if session.run(None, {"moving": blank, "fixed": blank})[0].shape != (batch, CELLS**2, 3):
                    raise ValueError("its output is not that of a framedrift model")
        except Exception as error:  # onnxruntime's errors share no narrower base
            self._failed(error)
            return None
        self.provider = session.get_providers()[0]
        log.info("the network runs on %s", self.provider)
        return session

    def _failed(self, error: Exception) -> None:
        self.provider, self.failure = None, f"cannot use the model {self.path}: {' '.join(str(error).split())}"
        log.warning("%s; going on without the network", self.failure)

    def prepare(self) -> None:
        """For a daemon. A GPU may take minutes to get ready. The CPU takes a moment, and 35 MB, so it waits.

        A user's own model is tried at once, and so is a library that does not import.
        """
        if next(iter(distributions(name="onnxruntime-gpu")), None) or self.path != SHIPPED or _tried():
            self.load()
        else:
            self.provider = _PREFERRED[-1]

    def load(self) -> bool:
        return self._session is not None

    def __call__(self, moving: Array, fixed: Array) -> Array | None:
        try:
            return self._session and self._session.run(None, {"moving": moving, "fixed": fixed})[0]  # type: ignore[no-any-return]
        except Exception as error:
            self._failed(error)
            return None
