"""Folders of pictures, read in the order in which they were taken."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from natsort import natsort_keygen, ns

from framedrift.daemon.config.site import Source
from framedrift.daemon.sources import times
from framedrift.daemon.sources.frame import Frame, size_problem
from framedrift.daemon.sources.listing import THUMBNAILS, Listing, shown
from framedrift.daemon.sources.pictures import Header, Unreadable, decode, read_bytes, read_header
from framedrift.daemon.sources.staleness import FreezeDetector
from framedrift.daemon.system.cores import mapped
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.logs import log

_LEAST_STEP_S = 60.0
_UNTIMED_STEP_S = 3600.0
_LARGEST_THUMBNAIL_PX = 480
_natural = natsort_keygen(alg=ns.IGNORECASE)


class Picture(NamedTuple):
    name: str
    header: Header
    moment: times.Moment | None


def _by_name(names: Iterable[str]) -> list[str]:
    """img2 comes before img10."""
    return sorted(names, key=lambda name: ([_natural(part) for part in name.rpartition(".")[0].split("/")], name))


class PictureFolder:
    """Lists, orders and reads a folder's pictures. Their clock always steps far, so each may have a full search."""

    def __init__(self, root: Path, options: Source) -> None:
        self.root, self._options, self.listing = root, options, Listing(root, options)
        self.order = "by name"
        """How the pictures were last put in order, in words."""
        self._clock_s = 0.0
        self._last: datetime | None = None
        self._warned = False

    def arrange(self, names: Iterable[str], others: Iterable[str] = ()) -> list[Picture]:
        """The pictures in order, less thumbnails. The names of `others` in the folder help to read their dates."""
        headers = {name: read_header(self.root / name) for name in _by_name(names)}
        exif = {name: header.taken for name, header in headers.items() if header.taken}
        dating = times.dated(list({*headers, *others}), exif, self._options.zone, self._options.time_format)
        if (unclear := headers.keys() & dating.unclear) and not self._warned:
            self._warned = True
            log.warning("cannot tell the time of %s by its name; say how to with source.time_format", min(unclear))
        pictures = self._without_thumbnails([Picture(*each, dating.moments.get(each[0])) for each in headers.items()])
        timed = [picture.moment for picture in pictures if picture.moment]
        if dating.clock_was_reset or 2 * len(timed) <= sum(bool(picture.header.size) for picture in pictures):
            why = "the camera's clock was reset" if dating.clock_was_reset else "too few have a believable time"
            self.order = f"by name, since {why}"
            return pictures
        sources = {"exif": "EXIF", "filename": "names"}
        self.order = f"by time, from their {' and '.join(sorted({sources[moment.source] for moment in timed}))}"
        keys, key = {}, max(moment.order for moment in timed)
        for picture in pictures:  # one without a time stays behind the one whose name comes before it
            keys[picture.name] = key = picture.moment.order if picture.moment else key
        return sorted(pictures, key=lambda picture: keys[picture.name])

    def _without_thumbnails(self, pictures: list[Picture]) -> list[Picture]:
        """A thumbnail is at most half the size of another picture, and is either tiny or that picture's namesake."""
        sides = {picture.name: max(picture.header.size or (0,)) for picture in pictures}
        largest, namesakes = max(sides.values(), default=0), defaultdict(dict)  # type: ignore[var-annotated]
        for picture in pictures:
            found = namesakes[Path(picture.name).stem.lower()]
            for when in (None, picture.moment):
                found[when] = max(found.get(when, 0), sides[picture.name])
        kept = []
        for picture in pictures:
            side, namesake = sides[picture.name], namesakes[Path(picture.name).stem.lower()][picture.moment]
            if 0 < 2 * side <= (largest if side <= _LARGEST_THUMBNAIL_PX else namesake):
                self.listing.skip(THUMBNAILS, picture.name)
            else:
                kept.append(picture)
        return kept

    def read(self, picture: Picture) -> tuple[Frame, Unreadable | None]:
        """Its frame, with no clock yet."""
        moment = picture.moment
        frame = Frame(None, 0.0, file=shown(picture.name))
        if moment:
            frame = frame._replace(time=moment.time, day=moment.day, time_source=moment.source if moment.time else None)
        try:
            encoded = read_bytes(self.root / picture.name)
            view, converting_s = decode(encoded)
        except Unreadable as error:
            return frame._replace(problem="damaged_frame"), error
        return frame._replace(view=view, converting_s=converting_s).with_file(encoded), None

    def clocked(self, frame: Frame, moment: times.Moment | None) -> Frame:
        """The frame as the next in time."""
        step_s = (moment.order - self._last).total_seconds() if moment and self._last else _UNTIMED_STEP_S
        self._clock_s, self._last = self._clock_s + max(_LEAST_STEP_S, step_s), moment.order if moment else self._last
        return frame._replace(clock_s=self._clock_s)


class Folder:
    """Every picture in a folder, once."""

    fps = 10.0
    on_all_cores = False

    def __init__(self, root: Path, options: Source) -> None:
        self._folder = folder = PictureFolder(root, options)
        self._frozen_after_s = options.frozen_after_s
        self.pictures = folder.arrange(folder.listing.scan())
        if not self.pictures:
            chosen = " that `include` and `exclude` allow" * bool(options.include or options.exclude)
            raise UserError("; left out ".join([f"{root} holds no pictures{chosen}", *folder.listing.news()]))
        problems = [size_problem(picture.header.size) for picture in self.pictures if picture.header.size]
        if problems and all(problems):
            raise UserError(f"cannot use the pictures in {root}: {problems[0]}")
        folder.listing.say_news()
        self.order: str | None = folder.order

    @property
    def count(self) -> int:
        return len(self.pictures)

    def thin(self, most: int) -> None:
        """Keep no more than `most` pictures, evenly spaced."""
        self.pictures = self.pictures[:: -(-self.count // most)]

    def _prepared(self, picture: Picture) -> tuple[Frame, Unreadable | None]:
        frame, failure = self._folder.read(picture)
        if frame.view:
            frame.view.reduce_ahead()
        return frame, failure

    def __iter__(self) -> Iterator[Frame]:
        freezes = FreezeDetector(self._frozen_after_s)
        read = mapped(self._prepared, self.pictures) if self.on_all_cores else map(self._folder.read, self.pictures)
        for picture, (frame, failure) in zip(self.pictures, read, strict=True):
            if failure:
                log.warning("%s: %s", frame.file, failure)
            yield freezes.checked(self._folder.clocked(frame, picture.moment))
