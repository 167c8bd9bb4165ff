"""The Python API. docs/python.md shows it in use."""

from __future__ import annotations

import json
import math
import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, get_args

import cv2
import numpy as np

from framedrift.daemon.analysis import footage_camera
from framedrift.daemon.config.loading import load_for_footage
from framedrift.daemon.config.site import Site
from framedrift.daemon.lens_files import given_lens
from framedrift.daemon.pipeline import Pipeline
from framedrift.daemon.sources.frame import Frame, size_problem
from framedrift.daemon.sources.pictures import eight_bit, read_picture
from framedrift.daemon.system.errors import UserError
from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.warp import Warp
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.tracking import alignment
from framedrift.estimators.tracking.estimate import Estimate
from framedrift.models.runtime import OnnxModel

__all__ = ["Estimate", "Tracker", "UserError", "Warp", "align", "analyze"]

PathLike = str | os.PathLike[str]
Image = Array | PathLike
"""BGR or grey as OpenCV reads it, 8 or 16 bits deep; or a picture's file."""
Config = Mapping[str, Any] | PathLike | Site | None
"""A site file, or its keys as nested dicts."""
_UNTIMED_STEP_S = 3600.0


def _site(config: Config, **keys: Any) -> Site:
    if isinstance(config, Site):
        return config
    if config is None or isinstance(config, Mapping):
        return load_for_footage(None, {**(config or {}), **keys})
    return load_for_footage(Path(config), keys)


def _frame(image: Image, clock_s: float = 0.0) -> Frame:
    if isinstance(image, str | os.PathLike):
        return read_picture(Path(image))._replace(clock_s=clock_s)
    if not isinstance(image, np.ndarray):
        hint = "; cv2.imread gives None for a file that it cannot read" if image is None else ""
        raise TypeError(f"the image must be a numpy array or a path, not {type(image).__name__}{hint}")
    if image.dtype.kind != "u" or image.dtype.itemsize > 2:
        raise TypeError(f"the image must be of uint8 or uint16, not {image.dtype}")
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"the image must be rows x columns, with 1, 3 or 4 channels last; its shape is {image.shape}")
    if problem := size_problem((image.shape[1], image.shape[0])):
        raise ValueError(f"the image's {problem}")
    pixels = np.ascontiguousarray(eight_bit(image[..., 0] if image.shape[2:] == (1,) else image))
    return Frame(Pyramid.of(cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR) if pixels.shape[2:] == (4,) else pixels), clock_s)


class Tracker:
    """Follows one camera. It keeps nothing of the arrays that it is given but copies. Use it from one thread."""

    def __init__(self, reference: Image | None = None, settings: Config = None, state: PathLike | None = None) -> None:
        """The `reference` defines the coordinates; by default, the first good image does.

        With a `state` folder, the anchors are kept there, and a later Tracker or `analyze --state` resumes from them.
        """
        folder = None if state is None else Path(state)
        site, resources = _site(settings, state_dir=folder), ExitStack()
        self._camera = camera = resources.enter_context(footage_camera(site, folder))
        self._closer = weakref.finalize(self, resources.close)
        self._clock_s, self._time_s = 0.0, math.nan
        if reference is not None:
            try:
                epoch, snapshot = camera.new_epoch(_frame(reference), "site_file")
                if camera.epoch is None:
                    camera.begin(epoch, snapshot)
                elif camera.epoch.reference_id != epoch.reference_id:
                    raise UserError(f"{state or 'the settings'} already holds another reference")
            except Exception:
                self.close()
                raise

    @property
    def reference_id(self) -> str | None:
        """A hash of the reference picture; None until there is one."""
        return self._camera.epoch.reference_id if self._camera.epoch else None

    def update(self, image: Image, time_s: float | datetime | None = None) -> Estimate:
        """Measure the next image. Times a few seconds apart or less mean video, which is followed quickly.

        Without a time, or with one that has gone back, the image is a single picture, and is searched for afresh.
        """
        if not self._closer.alive:
            raise ValueError("this tracker is closed")
        now_s = math.nan if time_s is None else time_s.timestamp() if isinstance(time_s, datetime) else float(time_s)
        if time_s is not None and not math.isfinite(now_s):
            raise ValueError(f"time_s must be a finite number of seconds, not {time_s}")
        frame = _frame(image, self._clock_s + (now_s - self._time_s if now_s >= self._time_s else _UNTIMED_STEP_S))
        self._clock_s, self._time_s = frame.clock_s, now_s
        return self._camera.estimate(frame)

    def close(self) -> None:
        """Store what has been learnt, and let go of the state folder."""
        self._closer()

    def __enter__(self) -> Tracker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def align(a: Image, b: Image, config: Config = None, *, method: alignment.Method = "auto") -> Estimate:
    """An estimate that takes picture `b` to picture `a`, which may be from different cameras."""
    if method not in get_args(alignment.Method):
        raise ValueError(f"method must be one of {', '.join(get_args(alignment.Method))}, not {method!r}")
    site, fixed, moving = _site(config), _frame(a).view, _frame(b).view
    assert fixed and moving
    model, lens = OnnxModel(site.model), given_lens(site.lens)
    if method == "cnn" and not model.load():
        raise UserError("the method cnn needs the network")
    wanted = site.ensemble.enabled or method == "cnn"
    return alignment.align(fixed, moving, site, method, model if wanted else None, lens and lens(fixed.size))


def analyze(source: PathLike, config: Config = None, *, state: PathLike | None = None) -> Iterator[dict[str, Any]]:
    """The results for a video file or a folder of pictures, one for each frame, as `framedrift analyze` prints them."""
    from framedrift.daemon.sources.opening import footage_for  # the video library is slow to load

    folder = None if state is None else Path(state)
    site = _site(config, state_dir=folder)
    footage = footage_for(Path(source), site)

    def results() -> Iterator[dict[str, Any]]:
        with footage_camera(site, folder) as camera:
            yield from (json.loads(result.json) for result in Pipeline(camera).pump(footage, ()))

    return results()
