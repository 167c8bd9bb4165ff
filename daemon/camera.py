"""One camera's tracker, its stored reference, and the results and events that come of them."""

from __future__ import annotations

import math
import time

from framedrift.daemon.config.site import Site
from framedrift.daemon.events import EventDetector
from framedrift.daemon.results import Event, Result, ResultMaker, iso
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.sources.pictures import as_jpeg, read_picture
from framedrift.daemon.state.epoch import Epoch, picture_id
from framedrift.daemon.state.store import Store
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.logs import log
from framedrift.estimators.anchors import Memory
from framedrift.estimators.ensemble import Model
from framedrift.estimators.fusion import Estimate
from framedrift.estimators.tracker import Tracker

_SAVE_INTERVAL_S = 3600
_RETRY_SAVE_S = 10


class Camera:
    def __init__(self, site: Site, store: Store | None, model: Model | None) -> None:
        """Without a `store` nothing is kept."""
        self.site, self.store, self._model = site, store, model
        self.epoch: Epoch | None = store.load() if store else None
        self.watch, self._maker = EventDetector(), ResultMaker()
        self.tracker = Tracker(site, self.epoch.memory if self.epoch else None, model)
        self.events: list[Event] = []
        """Raised and not yet sent."""
        self.latest: Result | None = None
        self.named_id: str | None = None
        self.remembered_id: str | None = None
        self._broker_heard = False
        self._save_at_s: float | None = None
        self._retry_at_s = -math.inf
        self.configure(site)

    def configure(self, site: Site) -> None:
        """Take new settings. The reference stays, and the track is picked up again on the next frame."""
        named = read_picture(site.reference) if site.reference else None
        if named and self.epoch is None:
            self.begin(self.new_epoch(named, site, "site_file"))
        self.site, self.named_id = site, picture_id(named.encoded or b"") if named else None
        self.tracker = self.tracker.retuned(site)
        if self.epoch and self.mismatched and not self.epoch.expected_id:
            log.warning("%s is not the stored reference; `framedrift anchor reset` makes it so", site.reference)
        if self.epoch and site.zones.reference_id not in (None, self.epoch.reference_id):
            log.warning("zones are withheld: they were drawn on another reference than %s", self.epoch.reference_id)

    @property
    def mismatched(self) -> bool:
        epoch = self.epoch
        return epoch is not None and bool(
            epoch.expected_id or self.named_id not in (None, epoch.reference_id, epoch.named_id)
        )

    def new_epoch(self, frame: Frame, site: Site, reason: str) -> Epoch:
        assert frame.view
        tracker = Tracker(site)
        prepared = tracker.anchors.prepare_frame(frame.view)
        if not prepared.fit_to_anchor:
            raise UserError(
                f"{frame.file or 'the present view'} has too little detail to be a reference ({prepared.flatness})"
            )
        tracker.adopt(frame.view, reason)
        return self._epoch_of(frame, tracker.memory)

    def _epoch_of(self, frame: Frame, memory: Memory) -> Epoch:
        assert frame.view
        number = 1 + max(self.store.states()[1] if self.store else (), default=0)
        picture = frame.encoded or as_jpeg(frame.view.colour(frame.view.size), 95)
        epoch = Epoch(number, picture, memory)
        epoch.date_anchors(iso(frame.time))
        return epoch

    def begin(self, epoch: Epoch) -> None:
        """Make `epoch` the current one, on disk first."""
        epoch.date_anchors(iso())
        if self.store and not self.store.save(epoch):
            raise UserError(f"cannot write to {self.site.state_folder}; is the disk full or read-only?")
        self.take_up(epoch)

    def take_up(self, epoch: Epoch) -> None:
        """Track against `epoch` from now on. The latest result is measured again, so that no old one is repeated."""
        self.epoch, self.tracker = epoch, self.tracker.retuned(self.site, epoch.memory)
        self.watch.forget_pose()
        if self.latest:
            self.latest = self._result(self.latest.frame, again=True)

    def save(self) -> bool:
        if self.epoch:
            self.epoch.date_anchors(iso())
        return not (self.store and self.epoch) or self.store.save(self.epoch)

    def announce(self, name: str, **detail: object) -> None:
        self.events.append(Event(name, detail, self.epoch.reference_id if self.epoch else None))

    def broker_remembers(self, reference_id: str | None) -> None:
        """Hear which reference subscribers last knew. A box with a new SD card must not quietly start another."""
        self._broker_heard, self.remembered_id = True, reference_id
        if self.epoch and not self.epoch.vouched:
            self._vouch(self.epoch)
            self.save()
            if self.epoch.expected_id:
                self.take_up(self.epoch)

    def _vouch(self, epoch: Epoch) -> None:
        epoch.vouched = self._broker_heard
        if self.remembered_id not in (None, epoch.reference_id):
            epoch.expected_id = self.remembered_id
            log.error(
                "the broker knows the reference %s; run `framedrift anchor restore` or `reset`", epoch.expected_id
            )

    def process(self, frame: Frame) -> Result:
        self.latest = self._result(frame, again=False)
        return self.latest

    def _result(self, frame: Frame, again: bool) -> Result:
        started_s, sighting = time.perf_counter() - frame.converting_s, None
        if frame.view is None:
            estimate = Estimate(None, frame.problem)
        elif self.mismatched:
            estimate = Estimate(frame.view.size, "reference_mismatch")
        elif self.epoch is None and (not frame.intact or frame.clock_s < self._retry_at_s):
            estimate = Estimate(frame.view.size, "no_anchor")
        else:
            estimate = self.tracker.update(frame.view, frame.clock_s, frame.intact)
            sighting = self.tracker.sighting
        estimate = self._keep(frame, estimate)
        fields = self._maker.fields(self.site, frame, estimate, self.epoch, time.perf_counter() - started_s, again)
        result = Result(frame, estimate, fields, self.epoch, sighting)
        self.events += self.watch.events(result, self.site)
        return result

    def _keep(self, frame: Frame, estimate: Estimate) -> Estimate:
        """Store new anchors at once, and what is learnt about them every hour."""
        if self.epoch is None and self.tracker.memory.anchors:
            epoch = self._epoch_of(frame, self.tracker.memory)
            self._vouch(epoch)
            if self.store and not self.store.save(epoch):
                # Coordinates that a restart would change are worse than none.
                self.tracker, self._retry_at_s = (
                    self.tracker.retuned(self.site, Memory()),
                    frame.clock_s + _RETRY_SAVE_S,
                )
                return Estimate(estimate.size, "no_anchor")
            self.epoch = epoch
            if self.mismatched:
                return Estimate(estimate.size, "reference_mismatch")
            log.info("the reference is %s (epoch %d)", epoch.reference_id, epoch.number)
        elif self.epoch:
            if self._save_at_s is None:
                self._save_at_s = frame.clock_s + _SAVE_INTERVAL_S
            for change in estimate.changes:
                log.info("anchor %d %s: %s", change.anchor_id, change.action, change.reason)
                if change.action != "switched":
                    self.epoch.date_anchors(iso(frame.time))
                    self._save_at_s = frame.clock_s
            if frame.clock_s >= self._save_at_s:
                self._save_at_s = frame.clock_s + (_SAVE_INTERVAL_S if self.save() else 6 * _RETRY_SAVE_S)
        return estimate
