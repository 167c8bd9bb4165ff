"""The daemon: a live source, its outputs, and the signals and requests that arrive between frames."""

from __future__ import annotations

import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import datetime, timezone

from framedrift.daemon import actions
from framedrift.daemon.camera import Camera
from framedrift.daemon.config.site import RESTART_KEYS, Site, Source
from framedrift.daemon.outputs.heap import HeapTrimmer
from framedrift.daemon.outputs.metrics import Health, MetricsServer
from framedrift.daemon.outputs.mqtt import MqttPublisher
from framedrift.daemon.outputs.output import Output
from framedrift.daemon.outputs.recorder import Recorder
from framedrift.daemon.outputs.rectified_archive import RectifiedArchive
from framedrift.daemon.outputs.systemd import SystemdNotifier
from framedrift.daemon.outputs.web import CameraPage
from framedrift.daemon.pipeline import Pipeline
from framedrift.daemon.sources.feed import Feed
from framedrift.daemon.sources.frame import Frame, LiveSource
from framedrift.daemon.sources.opening import open_live
from framedrift.daemon.state import control
from framedrift.daemon.state.epoch import Owner
from framedrift.daemon.state.history import History
from framedrift.daemon.state.lock import locked
from framedrift.daemon.state.store import Store
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.logs import log, redact
from framedrift.daemon.zones.shapes import masks_in_words
from framedrift.models.runtime import OnnxModel

_TICK_S = 0.2
_PRESENT_S = 30
_BROKER_WAIT_S = 1.5
_SILENCE_REPEAT_S = 1.0


class Service:
    def __init__(self, read_site: Callable[[], Site], source: LiveSource | None = None) -> None:
        """`source` stands in for the one in the site file."""
        self._read_site, self._source = read_site, source
        self._stopping = self._reloading = False
        self._clock_s = 0.0
        self._offset_s: float | None = None
        self._password: str | None = None
        self._all_outputs: list[Output] = []
        self.reload_succeeded = True

    def stop(self, *_: object) -> None:
        self._stopping = True

    def _ask_reload(self, *_: object) -> None:
        self._reloading = True

    def run(self, site: Site, extra_outputs: Sequence[Output] = ()) -> None:
        for number, handler in (
            (signal.SIGTERM, self.stop),
            (signal.SIGINT, self.stop),
            (signal.SIGHUP, self._ask_reload),
        ):
            signal.signal(number, handler)
        folder = site.state_folder
        self._systemd = SystemdNotifier(lambda: self.pipeline.state())
        with ExitStack() as stack:
            stack.enter_context(locked(folder))
            store = Store(folder)
            store.mend()
            source = self._source or self._open(site.source, site)
            trimmer = HeapTrimmer()  # once the source has loaded its libraries
            self.network = OnnxModel(site.model, folder / "engines", wary=True, batch=site.ensemble.members)
            self.model = trimmer.thrifty(self.network)
            self.camera = Camera(site, store, self.model)
            self.pipeline = Pipeline(self.camera)
            stack.callback(self.camera.save)
            for line in masks_in_words(self.camera.zones):
                log.info("%s", line)
            self.feed = Feed(source, site.source, exact=self._wants_pixels)
            stack.callback(lambda: self.feed.close())
            self._listener = stack.enter_context(closing(control.Listener(folder, Owner(site.site, site.camera))))
            self._all_outputs = outputs = [
                self._systemd,
                trimmer,
                *(stack.enter_context(closing(each)) for each in self._outputs(site)),
                *extra_outputs,
            ]
            self._systemd.say("READY=1")
            if site.ensemble.enabled:
                self.network.prepare()
            deque(self.pipeline.pump(self._frames(), outputs), 0)

    def _open(self, options: Source, site: Site) -> LiveSource:
        self._password = options.secret()  # an unreadable password file is a fault of the settings, not of the camera
        return open_live(options, site.state_folder)

    def _outputs(self, site: Site) -> Iterator[Output]:
        """Those that need a port come first, so that a second instance is refused before it speaks to the broker."""
        self.mqtt: MqttPublisher | None = None
        state = self.pipeline.state
        if site.metrics:
            yield MetricsServer(site.metrics, state, self._health)
        if site.web:
            yield CameraPage(site.web, state)
            log.info("the camera's page is at http://%s", site.web.listen)
        history = History(site.state_folder)
        self.mqtt = MqttPublisher(site.mqtt, state, self.pipeline.broker_remembers, history) if site.mqtt else None
        yield Recorder(history, self.mqtt)
        if self.mqtt:
            yield self.mqtt
        yield RectifiedArchive()

    def _wants_pixels(self) -> bool:
        return self.camera.site.needs_every_frame or any(each.shows_pictures for each in self._all_outputs)

    def _health(self) -> Health:
        feed, mqtt = self.feed, self.mqtt
        return Health(
            feed.link.keyframes_only, dict(feed.dropped), mqtt.live if mqtt else None, mqtt.dropped if mqtt else None,
            self.reload_succeeded, self.network.provider, mqtt.problem.cause if mqtt and mqtt.problem else None,
        )  # fmt: skip

    def _frames(self) -> Iterator[Frame | None]:
        # A moment for the broker, so that the first results are sent live and under the right reference.
        waited_until_s = time.monotonic() + _BROKER_WAIT_S
        while self.mqtt and not self.mqtt.live and not self._stopping and time.monotonic() < waited_until_s:
            self.feed.link.stop.wait(0.02)
            yield None
        served_at_s = said_at_s = heard_at_s = time.monotonic()
        while not self._stopping:
            frame, now_s = self.feed.take(_TICK_S), time.monotonic()
            if frame:
                heard_at_s, frame = now_s, self._on_our_clock(frame)
                if frame.view and frame.intact and not (frame.late or self.pipeline.latest_intact):
                    log.info("pictures are arriving: %dx%d", *frame.view.size)
            elif self.feed.silent and now_s - said_at_s >= _SILENCE_REPEAT_S:
                said_at_s, frame = now_s, self._stand_in("no_frames", now_s - heard_at_s)
            yield frame
            if self._reloading:
                self._reload()
            if now_s - served_at_s >= _TICK_S:
                served_at_s = now_s
                self._listener.serve(self._act)
        self._systemd.say("STOPPING=1")
        yield self._stand_in("stopped", time.monotonic() - heard_at_s)

    def _on_our_clock(self, frame: Frame) -> Frame:
        """Each source has a clock of its own, and a reload may change the source."""
        latest = self.pipeline.latest  # during a silence, stand-ins have run on ahead of the last frame
        behind_s = (latest.frame.clock_s if latest else 0.0) - frame.clock_s
        if self._offset_s is None:
            self._offset_s = behind_s + self.camera.site.tracking.max_gap_s
        self._offset_s = max(self._offset_s, behind_s)
        self._clock_s = frame.clock_s + self._offset_s
        return frame._replace(clock_s=self._clock_s)

    def _stand_in(self, problem: str, silent_s: float) -> Frame:
        failure, now = self.feed.failure if problem == "no_frames" else None, datetime.now(timezone.utc)
        return Frame(None, self._clock_s + silent_s, now, "arrival", problem=problem, failure=failure)

    def _act(self, request: control.Request) -> str:
        def present() -> Frame:
            sound = self.pipeline.latest_intact
            if sound is None or self._clock_s - sound.frame.clock_s > _PRESENT_S:
                raise UserError("the camera is giving no sound pictures, so there is no present view")
            return sound.frame

        return actions.Operator(self.pipeline, present).perform(request)

    def _reload(self) -> None:
        self._reloading, old = False, self.camera.site
        self._systemd.reloading()
        try:
            site = self._read_site()
            if later := [name for name in RESTART_KEYS if getattr(site, name) != getattr(old, name)]:
                log.warning("the change to %s takes effect at the next restart", ", ".join(later))
            site = site.model_copy(update={name: getattr(old, name) for name in RESTART_KEYS})
            changed = site.source != old.source or site.source.secret() != self._password
            reconnect = not self._source and (changed or self.feed.failure)
            for section in filter(None, (site.mqtt, site.web)):
                section.secret()
            source = self._open(site.source, site) if reconnect else None
            self.camera.configure(site)
        except UserError as error:
            self.reload_succeeded = False
            log.error("the site file is rejected, and the old settings stay: %s", error)
            self.pipeline.announce("CONFIG_REJECTED", error=redact(str(error)))
        else:
            self.reload_succeeded = True
            log.info("the site file is reloaded")
            for output in self._all_outputs:
                output.reloaded()
            if source:
                self.feed.close()
                self.pipeline.latest_intact = None
                self.feed, self._offset_s = Feed(source, site.source, self.feed.dropped, self._wants_pixels), None
        self._systemd.say("READY=1")
