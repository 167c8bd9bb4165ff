"""From frames to results and events, for one camera. `run`, `demo` and `analyze` all go through it."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from framedrift.daemon.camera import Camera
from framedrift.daemon.events import EventDetector
from framedrift.daemon.outputs.output import CameraState, Output
from framedrift.daemon.results import Event, Result, ResultMaker
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.state.epoch import Knock


class Pipeline:
    def __init__(self, camera: Camera) -> None:
        self.camera, self._detector, self._maker = camera, EventDetector(), ResultMaker()
        self.latest: Result | None = None
        """The present state, which a late upload is not."""
        self.latest_intact: Result | None = None
        self.events: list[Event] = []
        """Raised and not yet sent."""
        self._zone_stats: dict[str, Any] = {}

    def state(self) -> CameraState:
        camera = self.camera
        healthy = camera.store.healthy if camera.store else None
        return CameraState(
            camera.site,
            camera.epoch,
            self.latest,
            self.latest_intact,
            self._detector.standing,
            healthy,
            camera.tracker.snapshot.network_runs,
            camera.placed,
            self._zone_stats,
        )

    def announce(self, name: str, **detail: object) -> None:
        self.events.append(Event(name, detail, self.camera.epoch.reference_id if self.camera.epoch else None))

    def process(self, frame: Frame) -> Result:
        self._maker.count(frame)
        if self.latest and self.latest_intact and self.latest_intact.is_shown_for(self.latest):
            self.latest = self.latest.without_picture()
        return self._result(frame)

    def _result(self, frame: Frame) -> Result:
        camera, started_s = self.camera, time.perf_counter() - frame.converting_s
        estimate = camera.estimate(frame)
        elapsed_s, overlays = time.perf_counter() - started_s, partial(camera.overlays, frame) if frame.view else None
        zones = camera.zone_fields(frame, estimate, overlays)
        fields = self._maker.fields(camera.site, frame, estimate, camera.epoch, zones, elapsed_s)
        result = Result(frame, estimate, fields, camera.epoch, overlays, camera.site, camera.zone_names, time.time())
        if not frame.late:
            self.latest = result
            if (frame.view and frame.intact) or not frame.arrived:
                self.latest_intact = result if frame.view else None
            self._zone_stats = fields["zone_stats"] or (self._zone_stats if fields["zones"] else {})
            for event in self._detector.events(result, camera.site):
                self.events.append(event)
                if event.name == "KNOCK":
                    camera.knocked(Knock(result.when_s, event.detail["jump_px"]))
        return result

    def coordinates_changed(self) -> None:
        """The latest frame is measured again, so that no result under the old coordinates is repeated."""
        self._detector.forget_pose()
        if self.latest:
            self._result(self.latest.frame)

    def broker_remembers(self, reference_id: str | None) -> bool:
        """True if that shows that what was measured meanwhile is in coordinates that nobody knows."""
        mismatched = self.camera.mismatched
        self.camera.broker_remembers(reference_id)
        if news := self.camera.mismatched and not mismatched:
            self.coordinates_changed()
        return news

    def pump(self, frames: Iterable[Frame | None], outputs: Sequence[Output]) -> Iterator[Result]:
        """Give each frame's result and events to the outputs. A None among the frames is a moment without one."""
        for frame in frames:
            result = frame and self.process(frame)
            for output in outputs if result else ():
                assert result
                output.result(result)
            while self.events:
                event = self.events.pop(0)
                for output in outputs:
                    output.event(event)
            for output in outputs:
                output.tick()
            if result:
                yield result
            del result  # with its picture, before the next is measured
