"""Finding a camera's streams from its host alone, and what each would cost this box."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from framedrift.daemon.config.site import Source
from framedrift.daemon.sources.frame import Busy, Link, Refused, SourceError, Unreachable, Untrusted, WrongTransport
from framedrift.daemon.sources.opening import open_live
from framedrift.estimators.arrays import Size

MAKES: dict[str, tuple[int, list[str]]] = {
    "Hikvision": (554, ["/Streaming/Channels/101", "/Streaming/Channels/102"]),
    "Dahua or Amcrest": (554, ["/cam/realmonitor?channel=1&subtype=0", "/cam/realmonitor?channel=1&subtype=1"]),
    "Reolink": (554, ["/h264Preview_01_main", "/h265Preview_01_main", "/h264Preview_01_sub"]),
    "Axis": (554, ["/axis-media/media.amp", "/axis-media/media.amp?resolution=1280x720"]),
    "Tapo": (554, ["/stream1", "/stream2"]),
    "Foscam": (554, ["/videoMain", "/videoSub"]),
    "an older Foscam": (88, ["/videoMain", "/videoSub"]),
    "MediaMTX": (8554, ["/cam", "/stream", "/mystream", "/live"]),
    "go2rtc": (8554, ["/camera1", "/camera"]),
}
"""The usual port, and the paths. A relay's paths are its owner's choice; these are from the manuals' examples."""
AFFORDABLE_LOAD = 0.5
_SAMPLE_S, _BUSY_TRIES = 1.5, 3


class Offer(NamedTuple):
    source: Source
    size: Size
    load: float
    """The share of one core that decoding takes."""


def _sampled(source: Source) -> Offer:
    first = None
    with closing(open_live(source, None).frames(Link())) as frames:  # type: ignore[type-var]
        for frame in frames:
            if frame.view is None:
                raise SourceError("the camera's pictures arrive damaged")
            first = first or (time.monotonic(), time.thread_time())
            if frame.encoded or (spent_s := time.monotonic() - first[0]) > _SAMPLE_S:
                return Offer(source, frame.view.size, 0 if frame.encoded else (time.thread_time() - first[1]) / spent_s)
    raise SourceError("the camera gave no picture")


def sampled(source: Source) -> Offer:
    """A busy camera is asked again, and one that wants UDP is given it."""
    for _ in range(_BUSY_TRIES):
        try:
            return _sampled(source)
        except WrongTransport:
            source = source.model_copy(update={"transport": "udp"})
        except Busy:
            time.sleep(1)
    return _sampled(source)


def _offers(login: Source, base: str, paths: list[str]) -> Iterator[Offer]:
    for path in paths:
        source = login.model_copy(update={"url": base + path})
        try:
            yield _sampled(source)
        except WrongTransport:
            yield sampled(source)
        except (Refused, Unreachable, Untrusted):
            raise
        except SourceError:
            continue


def find(login: Source, scheme: str, host: str, port: int | None, say: Callable[[str], None]) -> list[Offer]:
    """The streams of the first make that has any. A refused password ends it, since cameras lock accounts."""
    silent, ports = set(), {port or usual for usual, _ in MAKES.values()}
    for make, (usual, paths) in MAKES.items():
        found: list[Offer] = []
        if (port or usual) not in silent:
            silent.add(port or usual)
            with suppress(Unreachable):
                found.extend(_offers(login, f"{scheme}://{host}:{port or usual}", paths))
                silent.remove(port or usual)
        if found:
            say(f"It answers on the paths of {make}.")
            return found
    if silent == ports:
        raise SourceError(f"nothing answers at {host}, on port {' or '.join(map(str, sorted(ports)))}; is RTSP on?")
    raise SourceError("the camera has none of the usual stream paths, or is busy; give its whole rtsp:// address")


def choose(offers: list[Offer]) -> tuple[Offer, str]:
    """The largest that this box can afford, and why."""
    ranked = sorted(offers, key=lambda each: -each.size[0] * each.size[1])
    chosen = next((each for each in ranked if each.load <= AFFORDABLE_LOAD), ranked[-1])
    cost = f"{chosen.size[0]}x{chosen.size[1]} takes {chosen.load:.0%} of a core to decode"
    if chosen is not ranked[0]:
        return chosen, f"{cost}; {ranked[0].size[0]}x{ranked[0].size[1]} would take {ranked[0].load:.0%}"
    return chosen, f"{cost}, and is the {'only' if len(ranked) == 1 else 'largest'} stream"
