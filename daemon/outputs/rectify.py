"""A frame redrawn in the reference's coordinates. By default it shows no pixel that the scene did not give."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from framedrift.daemon.config.site import Rectified
from framedrift.daemon.results import Result
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import size_of
from framedrift.estimators.geometry.resampling import Resampler
from framedrift.estimators.geometry.warp import Warp
from framedrift.estimators.image.pyramid import fitted

_SHARED_PX = 640
"""The long side of the picture on which the area that frames share is worked out."""
_EDGE_STEPS = 32
_BLACKS = 16, 128, 128
"""Of video's luma plane, and of its two planes of colour."""


class Window(NamedTuple):
    """The part of the reference that rectified pictures show."""

    left: int
    top: int
    size: Size

    @classmethod
    def of(cls, reference: Size, options: Rectified) -> Window:
        left, top = (round(options.crop * side) * (options.border == "crop") for side in reference)
        return cls(left, top, (reference[0] - 2 * left, reference[1] - 2 * top))


class Rectifier:
    def __init__(self, options: Rectified, window: Window | None = None) -> None:
        """By default the `window` is fixed by the options, so that pixels stay put from one run to the next."""
        self._options, self._window = options, window
        self._last_mask: tuple[Array | None, dict[Size, tuple[Array, ...]]] = None, {}
        """With what it hides at each size. They are replaced together, since several threads may be drawing."""

    def window(self, reference: Size) -> Window:
        return self._window or Window.of(reference, self._options)

    def _resampler(self, warp: Warp, size: Size | None = None) -> Resampler:
        """For the window, or a `size` of it."""
        left, top, whole = self.window(warp.reference.size)
        return Resampler(lambda points: warp.from_reference(np.add(points, (left, top))), size or whole)

    def _hidden(self, result: Result, size: Size) -> tuple[Array, ...]:
        """The rows and columns of a frame's pixels that do not show the scene. On video they stay a while."""
        assert result.overlays
        mask, (last, hidden_by_size) = result.overlays(), self._last_mask
        if mask is not last:
            self._last_mask = mask, (hidden_by_size := {})
        if size not in hidden_by_size:
            left, top, width, height = cv2.boundingRect(
                drawn := cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST)
            )
            rows, columns = np.nonzero(drawn[top : top + height, left : left + width])
            hidden_by_size[size] = rows + top, columns + left
        return hidden_by_size[size]

    def _drawn(
        self, result: Result, resampler: Resampler, picture: Array, black: int = 0, into: Array | None = None
    ) -> Array:
        if self._options.border == "replicate":
            return resampler.draw(picture, cv2.BORDER_REPLICATE, into=into)
        if len((hidden := self._hidden(result, size_of(picture)))[0]):
            picture = picture.copy()
            picture[hidden] = black
        return resampler.draw(picture, cv2.BORDER_CONSTANT, black, into)

    def planes(self, result: Result, planes: Sequence[Array], targets: Sequence[Array]) -> None:
        """Draw the three planes of 4:2:0 video, of a frame that was placed, into the `targets`."""
        assert result.estimate.warp
        luma = self._resampler(result.estimate.warp, size_of(targets[0]))
        colour = luma.halved()
        for resampler, plane, black, target in zip((luma, colour, colour), planes, _BLACKS, targets, strict=True):
            self._drawn(result, resampler, plane, black, target)

    def picture(self, result: Result, stored: Array | None = None) -> Array | None:
        """The frame in BGR, or its `stored` form; None for a lost frame, which is never passed off as rectified."""
        if result.estimate.warp is None or (view := result.frame.view) is None:
            return None
        picture = view.colour(view.size) if stored is None else stored
        return self._drawn(result, self._resampler(result.estimate.warp), picture)

    def valid(self, result: Result) -> Array:
        """255 where the rectified picture shows the scene, 0 where it is filled in or under a caption."""
        warp = result.estimate.warp
        assert warp
        shown = np.full(warp.frame.size[::-1], 255, np.uint8)
        shown[self._hidden(result, warp.frame.size)] = 0
        seen = self._resampler(warp).draw(shown, cv2.BORDER_CONSTANT)
        return cv2.threshold(seen, 240, 255, cv2.THRESH_BINARY)[1]


def shared_window(results: Iterable[Result]) -> Window | None:
    """The largest rectangle of the reference that every tracked frame covers, clear of captions along its edges."""
    shared, reference = None, (0, 0)
    for result in results:
        if (warp := result.estimate.warp) is None or result.overlays is None:
            continue
        if shared is None:
            reference = warp.reference.size
            shared = np.ones(fitted(reference, _SHARED_PX)[::-1], np.uint8)
        # A banner covers whole rows at the top or the bottom. Other captions stay in, and are blanked.
        open_rows = np.flatnonzero((result.overlays() == 0).mean(1) > 0.05)
        top, bottom = (open_rows[[0, -1]] + [0, 1]) / len(result.overlays()) * warp.frame.size[1] - [0, 1]
        box = np.array([[0, top], [warp.frame.size[0] - 1, top], [warp.frame.size[0] - 1, bottom], [0, bottom]])
        edge = np.linspace(box, np.roll(box, -1, 0), _EDGE_STEPS, endpoint=False, axis=1).reshape(-1, 2)
        outline = (warp.to_reference(edge) + 0.5) * size_of(shared) / reference - 0.5
        shared &= cv2.fillPoly(np.zeros_like(shared), [np.rint(16 * outline).astype(np.int32)], (1,), shift=4)
    if shared is None or not (shared := cv2.erode(shared, np.ones((3, 3)))).any():
        return None
    first, last = np.reshape(_largest_rectangle(shared), (2, 2)) * reference / size_of(shared)
    first, last = np.ceil(first).astype(int), np.floor(last).astype(int)
    return Window(int(first[0]), int(first[1]), (int(last[0] - first[0]), int(last[1] - first[1])))


def _largest_rectangle(inside: Array) -> tuple[int, int, int, int]:
    """Left, top, right and bottom, within a shape that each row crosses once."""
    lefts = np.where(inside.any(1), inside.argmax(1), inside.shape[1])
    rights, best = inside.shape[1] - inside[:, ::-1].argmax(1), (0, (0, 0, 0, 0))
    for top in range(len(inside)):
        left, right = np.maximum.accumulate(lefts[top:]), np.minimum.accumulate(rights[top:])
        areas = (right - left) * np.arange(1, len(left) + 1)
        at = int(areas.argmax())
        best = max(best, (int(areas[at]), (int(left[at]), top, int(right[at]), top + at + 1)))
    return best[1]
