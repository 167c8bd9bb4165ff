"""One camera's tracker and its stored reference."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from framedrift.daemon.config.site import Site
from framedrift.daemon.lens_files import given_lens
from framedrift.daemon.sources.frame import Frame, picture_id
from framedrift.daemon.sources.jpeg import as_jpeg
from framedrift.daemon.sources.pictures import read_picture
from framedrift.daemon.state.epoch import Epoch, Knock, Owner
from framedrift.daemon.state.store import Store
from framedrift.daemon.system.clock import iso
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.logs import log
from framedrift.daemon.zones import carrying, shapes
from framedrift.daemon.zones.measuring import FIELDS, ZoneMeter
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.mapping.anchors import Map
from framedrift.estimators.solving.ensemble import Model
from framedrift.estimators.tracking.estimate import Estimate
from framedrift.estimators.tracking.tracker import Snapshot, TrackingLoop

_SAVE_INTERVAL_S = 3600
_RETRY_SAVE_S = 10
_OVERLAYS_STAY_S = 2


def owner_of(site: Site) -> Owner | None:
    return Owner(site.site, site.camera) if site.named else None


def check_owner(epoch: Epoch | None, site: Site, what: str) -> None:
    if epoch and epoch.owner and owner_of(site) not in (None, epoch.owner):
        raise UserError(
            f"{what} belongs to {epoch.owner}, not {owner_of(site)}; give each camera a state_dir of its own. "
            "If this is that camera under a new name, run `framedrift anchor rename`"
        )


class Camera:
    def __init__(self, site: Site, store: Store | None, model: Model | None) -> None:
        """Without a `store` nothing is kept."""
        self.site, self.store = site, store
        self.epoch: Epoch | None = store.load() if store else None
        self.resumed = self.epoch is not None
        check_owner(self.epoch, site, str(site.state_folder))
        self.tracker = TrackingLoop(site, self.epoch.map if self.epoch else None, model)
        self.named_id: str | None = None
        self._remembered_id: str | None = None
        self._broker_heard = False
        self._save_at_s: float | None = None
        self._retry_at_s = -math.inf
        self.zones: list[shapes.Zone] = []
        """As the site file has them."""
        self.placed: list[shapes.Zone] | None = []
        """As they lie in the present reference; None while they are withheld."""
        self._meter: ZoneMeter | None = None
        self._overlays: tuple[Size | None, float, Array] = None, 0.0, np.empty(0)
        self.configure(site)

    def configure(self, site: Site) -> None:
        """Take new settings. The reference and the track stay. If they are refused, nothing has changed."""
        named = site.reference and read_picture(site.reference)
        lens, zones = given_lens(site.lens), shapes.read_zones(site.zones)
        if known := self.epoch.size if self.epoch else named and named.view and named.view.size:
            _ = lens and lens(known), self.epoch and carrying.placed(zones, site.zones.reference_id, self.epoch)
        self.site, self.zones, self.named_id = site, zones, named.picture_id if named else None
        self.zone_names = tuple(zone.name for zone in zones)
        self.tracker.configure(site, lens)
        if named and self.epoch is None:
            self.begin(*self.new_epoch(named, "site_file"))
        elif self.epoch:
            before = self.epoch
            self.take_up(self.epoch)
            if self.epoch.owner != before.owner or self.epoch.zones != before.zones:
                self.save()
        if self.epoch and self.mismatched and not self.epoch.expected_id:
            log.warning("%s is not the stored reference; `framedrift anchor reset` makes it so", site.reference)

    @property
    def mismatched(self) -> bool:
        epoch = self.epoch
        return epoch is not None and bool(
            epoch.expected_id or self.named_id not in (None, epoch.reference_id, epoch.named_id)
        )

    def new_epoch(self, frame: Frame, reason: str, keeping: Map | None = None) -> tuple[Epoch, Snapshot]:
        """With the frame as its reference, and the lens of the map that it is `keeping`."""
        assert frame.view
        job = self.tracker.job(frame.view, frame.clock_s, Map(lens=keeping.lens) if keeping else Map())
        if not job.frame.fit_to_anchor:
            what = frame.file or "the present view"
            raise UserError(f"{what} has too little detail to be a reference ({job.frame.flatness})")
        snapshot = self.tracker.with_anchor(job, reason)
        live = self.tracker.snapshot.clock_s == frame.clock_s and frame.time is not None
        return self._epoch_of(frame, snapshot.map), snapshot if live else snapshot._replace(
            clock_s=-math.inf, aged_at_s=-math.inf
        )

    def _epoch_of(self, frame: Frame, map_: Map) -> Epoch:
        assert frame.view
        number = 1 + max(self.store.numbers() if self.store else (), default=0)
        picture = frame.encoded or as_jpeg(frame.view.colour(frame.view.size), 95)
        epoch = Epoch(number, picture, picture_id(picture), map_, owner_of(self.site)).holding(map_, iso(frame.time))
        carrying.placed(self.zones, None, epoch)  # a mask of another shape is refused before anything is stored
        return epoch

    def begin(self, epoch: Epoch, snapshot: Snapshot | None = None) -> None:
        """Make `epoch` the current one, on disk first. Without a `snapshot`, the track goes on as it is."""
        epoch = self._claimed(epoch.holding(snapshot.map if snapshot else epoch.map, iso()))
        if self.store and not self.store.save(epoch):
            raise UserError(f"cannot write to {self.site.state_folder}; is the disk full or read-only?")
        self.take_up(epoch, snapshot)

    def _claimed(self, epoch: Epoch) -> Epoch:
        in_use = self.named_id in (None, epoch.reference_id, epoch.named_id) and not self.site.zones.reference_id
        return replace(carrying.noted(epoch, self.zones if in_use else []), owner=owner_of(self.site) or epoch.owner)

    def take_up(self, epoch: Epoch, snapshot: Snapshot | None = None) -> None:
        self.epoch, options = self._claimed(epoch), self.site.zones
        self.tracker.snapshot = snapshot or self.tracker.snapshot
        self.placed = zones = carrying.placed(self.zones, options.reference_id, self.epoch)
        self._meter = None if zones is None else ZoneMeter(zones, epoch.size, self.site)
        if zones is None and self.zones:
            log.warning(
                "zones are withheld, since they were drawn on another reference; draw them again, "
                "or set zones.reference_id to %s if they fit this one",
                epoch.reference_id,
            )
        elif zones and (moved := [zone.name for zone in zones if zone.carried_px]):
            log.info("%d zones are carried over from the reference that they were drawn on", len(moved))

    def save(self) -> bool:
        if self.epoch is None or self.store is None:
            return True
        self.epoch = self.epoch.holding(self.tracker.map, iso())
        return self.store.save(self.epoch)

    def knocked(self, knock: Knock) -> None:
        self.epoch = self.epoch and replace(self.epoch, knock=knock)
        self.save()

    def broker_remembers(self, reference_id: str | None) -> None:
        """Hear which reference subscribers last knew. A box with a new SD card must not quietly start another."""
        self._broker_heard, self._remembered_id = True, reference_id
        if self.epoch and not self.epoch.vouched:
            self.epoch = self._vouched(self.epoch)
            self.save()

    def _vouched(self, epoch: Epoch) -> Epoch:
        other_id = None if self._remembered_id == epoch.reference_id else self._remembered_id
        if other_id:
            log.error("the broker knows the reference %s; run `framedrift anchor restore` or `reset`", other_id)
        return replace(epoch, vouched=self._broker_heard, expected_id=other_id or epoch.expected_id)

    def overlays(self, frame: Frame) -> Array:
        """A small mask that is 255 on captions, and on whatever else is on the sensor. On video they stay a while."""
        assert frame.view
        size, clock_s, mask = self._overlays
        if frame.file or size != frame.view.size or not 0 <= frame.clock_s - clock_s < _OVERLAYS_STAY_S:
            mask = self.tracker.overlays(frame.view)
            self._overlays = frame.view.size, frame.clock_s, mask
        return mask

    def zone_fields(self, frame: Frame, estimate: Estimate, overlays: Callable[[], Array] | None) -> dict[str, object]:
        if self._meter is None or estimate.H is None or overlays is None:
            return dict.fromkeys(FIELDS)
        return self._meter.fields(frame, estimate, overlays)

    def estimate(self, frame: Frame) -> Estimate:
        """Measure the next frame. A late one teaches the tracker nothing."""
        if frame.view is None:
            return Estimate(None, frame.problem)
        if self.mismatched:
            return Estimate(frame.view.size, "reference_mismatch")
        if self.epoch is None and (frame.late or frame.clock_s < self._retry_at_s):
            return Estimate(frame.view.size, "no_anchor")
        step = self.tracker.measure(frame.view, frame.clock_s, intact=frame.intact)
        if frame.late:
            return replace(step.estimate, changes=())
        if self.epoch is None and step.snapshot.map.anchors:
            epoch = self._claimed(self._vouched(self._epoch_of(frame, step.snapshot.map)))
            if self.store and not self.store.save(epoch):  # coordinates that a restart would change are worse than none
                self._retry_at_s = frame.clock_s + _RETRY_SAVE_S
                return Estimate(frame.view.size, "no_anchor")
            self.take_up(epoch, step.snapshot)
            if self.mismatched:
                return Estimate(frame.view.size, "reference_mismatch")
            log.info("the reference is %s (epoch %d)", epoch.reference_id, epoch.number)
            return step.estimate
        self.tracker.commit(step)
        self._keep(frame, step.estimate)
        return step.estimate

    def _keep(self, frame: Frame, estimate: Estimate) -> None:
        """Store new anchors at once, and what is learnt about them every hour."""
        if self.epoch is None:
            return
        if self._save_at_s is None:
            self._save_at_s = frame.clock_s + _SAVE_INTERVAL_S
        for change in estimate.changes:
            log.info("anchor %d %s: %s", change.anchor_id, change.action, change.reason)
            self._save_at_s = self._save_at_s if change.action == "switched" else frame.clock_s
        if self.tracker.map.anchors is not self.epoch.map.anchors:
            self.epoch = self.epoch.holding(self.tracker.map, iso(frame.time) if estimate.changes else "")
        if frame.clock_s >= self._save_at_s:
            self._save_at_s = frame.clock_s + (_SAVE_INTERVAL_S if self.save() else 6 * _RETRY_SAVE_S)
