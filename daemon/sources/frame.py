"""What every source gives."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from datetime import date, datetime
from threading import Event
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple, Protocol

from framedrift.estimators.arrays import Size
from framedrift.estimators.image.pyramid import Pyramid

if TYPE_CHECKING:
    import av

MAX_MEGAPIXELS = 64
MAX_SIDE_PX = 16384
MIN_SIDE_PX = 96


def picture_id(picture: bytes) -> str:
    return hashlib.sha256(picture).hexdigest()[:12]


class Frame(NamedTuple):
    """A picture, or the `problem` that stands in its place."""

    view: Pyramid | None
    clock_s: float
    """The frames' own time. It only moves forwards, whatever the wall clock does."""
    time: datetime | None = None
    time_source: str | None = None
    pts: float | None = None
    file: str | None = None
    problem: str | None = None
    failure: str | None = None
    """Why no frames are coming, if the source has said. It holds no password."""
    intact: bool = True
    """False after lost packets or a decoder's short cut. Its pose is measured, but its pixels are not kept."""
    encoded: bytes | None = None
    """The picture's file, if it came as one."""
    picture_id: str | None = None
    """Of that file."""
    decoded: av.VideoFrame | None = None
    """As a video file's decoder gave it."""
    converting_s: float = 0.0
    """Work that the source did on the decoded picture."""
    done: Callable[[], None] | None = None
    """To be called once its result is stored."""
    day: date | None = None
    """The camera's own date, which a file's path may give without a time."""
    keyframe: bool = True
    """False for a frame of video that is coded as a change to others."""
    late: bool = False
    """True for a picture that was taken before one that has already come. It says nothing of the present."""

    @property
    def arrived(self) -> bool:
        """False for the stand-ins that report silence and shutdown."""
        return self.problem not in ("no_frames", "stopped")

    def with_file(self, encoded: bytes) -> Frame:
        """The id is worked out by the source, since for a large picture that takes a tenth as long as tracking."""
        return self._replace(encoded=encoded, picture_id=picture_id(encoded))


class SourceError(Exception):
    """The source cannot give frames now. The message holds no password."""


class Refused(SourceError):
    """The camera did not accept the password."""

    def __init__(self, why: str = "the camera refused the username or password") -> None:
        super().__init__(why)


class Unreachable(SourceError):
    """Nothing answers there."""


class WrongTransport(SourceError):
    """The camera wants UDP in place of TCP, or the reverse."""


class Busy(SourceError):
    def __init__(self) -> None:
        super().__init__("the camera is busy, or will not give that stream now; it may allow only a few viewers")


class Untrusted(SourceError):
    def __init__(self, why: str) -> None:
        super().__init__(f"the camera's certificate is not trusted ({why}); `framedrift check` shows how to trust it")


class Link:
    """What a source's thread shares with the daemon."""

    def __init__(self, exact: Callable[[], bool] = lambda: True, make_room: Callable[[], None] = lambda: None) -> None:
        """`exact` says whether the pixels of every frame are wanted just now. `make_room` may wait a moment."""
        self.stop, self.exact, self.make_room = Event(), exact, make_room
        self.heard_at_s = monotonic()
        self.keyframes_only = False

    def heard(self) -> None:
        self.heard_at_s = monotonic()


class LiveSource(Protocol):
    keeps_every_frame: bool
    """If false, a frame that the tracker has no time for is dropped."""
    patience_s: float
    """How long it may be silent before that is `no_frames`."""

    def frames(self, link: Link) -> Iterator[Frame]:
        """One connection's frames."""


def size_problem(size: Size) -> str | None:
    if size[0] * size[1] > MAX_MEGAPIXELS * 1e6 or max(size) > MAX_SIDE_PX:
        return f"{size[0]}x{size[1]} is past the limit of {MAX_MEGAPIXELS} megapixels and {MAX_SIDE_PX} px a side"
    if min(size) < MIN_SIDE_PX:
        return f"{size[0]}x{size[1]} is under the limit of {MIN_SIDE_PX} px a side"
    return None
