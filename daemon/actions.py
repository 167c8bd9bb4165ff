"""What an operator can do to a camera's reference, the same whether or not the daemon is running."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from framedrift.daemon.camera import check_owner
from framedrift.daemon.pipeline import Pipeline
from framedrift.daemon.results import matrix
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.sources.pictures import decode, read_picture
from framedrift.daemon.state import store
from framedrift.daemon.state.control import Request
from framedrift.daemon.state.epoch import Carry, Epoch
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.logs import log
from framedrift.daemon.zones.carrying import carried_over
from framedrift.daemon.zones.shapes import Zone
from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import in_units, inverse, px_per_unit
from framedrift.estimators.tracking import manual_tie
from framedrift.estimators.tracking.estimate import Estimate
from framedrift.estimators.tracking.tracker import Snapshot

STAGED_BACKUP = "restore.db"
_SAME_ZOOM = 0.03
"""With a larger change of scale, a new reference starts to learn its lens afresh."""


class Operator:
    def __init__(self, pipeline: Pipeline, present: Callable[[], Frame]) -> None:
        """`present` gives what the camera sees now."""
        self._pipeline, self._camera, self._present = pipeline, pipeline.camera, present

    def perform(self, request: Request) -> str:
        try:
            done = self._tie(request.pairs) if request.action == "tie" else str(getattr(self, f"_{request.action}")())
        except sqlite3.Error as error:
            raise UserError(f"cannot read the anchors in {self._camera.site.state_folder}: {error}") from None
        self._pipeline.coordinates_changed()
        log.info("anchor %s: %s", request.action, done)
        return done

    def _epoch(self) -> Epoch:
        if self._camera.epoch is None:
            raise UserError("there is no reference yet; the daemon takes one from the first good frame")
        return self._camera.epoch.holding(self._camera.tracker.map, "")

    def _placed(self, frame: Frame) -> Estimate:
        """The live estimate if there is one: on rows that repeat, only an unbroken track knows which row it is on."""
        latest, tracker = self._pipeline.latest, self._camera.tracker
        if latest and latest.frame is frame and latest.estimate.reason != "reference_mismatch":
            return latest.estimate
        assert frame.view
        live = frame.time is not None and frame.clock_s <= tracker.snapshot.clock_s
        return tracker.measure(frame.view, tracker.snapshot.clock_s + (0 if live else 1e6) if latest else 0).estimate

    def _switch(self, why: str, epoch: Epoch, snapshot: Snapshot, in_old: Estimate | None) -> str:
        """`in_old` places the new reference in the old one."""
        camera, old, carry = self._camera, self._camera.epoch, None
        old_to_new: Array | None = None
        if in_old and in_old.warp and in_old.H is not None:
            carry, old_to_new = Carry(in_old.warp.inverse(), in_old.warp_error_px or 0), inverse(in_old.H)
        if old and not (old.expected_id and why == "restore"):
            epoch = carried_over(old, epoch, carry)
        epoch = replace(epoch, vouched=True, expected_id=None, named_id=camera.named_id)
        if why == "restore":  # it is on the disk, whether or not more will fit
            camera.take_up(epoch, snapshot)
            camera.save()
        else:
            camera.save()
            camera.begin(epoch, snapshot)
        self._pipeline.announce(
            "REFERENCE_RESET",
            action=why,
            epoch=epoch.number,
            previous_reference_id=old and (old.expected_id or old.reference_id),
            H=matrix(None if old_to_new is None else old_to_new / old_to_new[2, 2]),
        )
        zones = "" if not camera.zones or camera.site.zones.reference_id else f"; {_fate_of_zones(epoch, camera.zones)}"
        return f"the reference is now {epoch.reference_id} (epoch {epoch.number}){zones}"

    def _in_old(self, frame: Frame) -> Estimate | None:
        old = self._camera.epoch
        return self._placed(frame) if old and not old.expected_id else None

    def _reset(self) -> str:
        """A new epoch, from the picture that the site file names if that is new, else from the present view."""
        camera, old, named = self._camera, self._camera.epoch, self._camera.site.reference
        if named and old and camera.named_id == old.reference_id and not old.expected_id:
            raise UserError(
                f"the site file names the reference, {named}; remove or change `reference` and reload first"
            )
        frame = read_picture(named) if named else self._present()
        in_old = self._in_old(frame)
        same_lens = (
            in_old and in_old.drift and abs(in_old.drift.scale - 1) < _SAME_ZOOM and old and in_old.size == old.size
        )
        epoch, snapshot = camera.new_epoch(frame, "reset", camera.tracker.map if same_lens else None)
        return self._switch("reset", replace(epoch, previous=old.number if old else None), snapshot, in_old)

    def _return_to(self, why: str, epoch: Epoch) -> str:
        in_old = self._in_old(Frame(decode(epoch.picture).view, 0))
        return self._switch(why, epoch, self._camera.tracker.starting(epoch.map), in_old)

    def _revert(self) -> str:
        number, stored = self._epoch().previous, self._camera.store
        if not (stored and number in stored.numbers() and (earlier := stored.load(number))):
            raise UserError("there is no earlier epoch")
        return self._return_to("revert", earlier)

    def _restore(self) -> str:
        """From the backup that the command has put in the state folder."""
        folder = self._camera.site.state_folder
        epoch = store.read_backup(folder / STAGED_BACKUP)
        check_owner(epoch, self._camera.site, "that backup")
        store.restore(folder / STAGED_BACKUP, folder)
        self._camera.store = store.Store(folder)
        return self._return_to("restore", epoch)

    def _acknowledge(self) -> str:
        epoch, latest = self._epoch(), self._pipeline.latest
        frame = latest.frame if latest and latest.estimate.warp else self._present()  # it need not be intact
        found = None if self._camera.mismatched else self._placed(frame)
        if found is None or found.H is None or found.size is None:
            raise UserError("the track is lost, so there is no drift to acknowledge")
        self._camera.begin(replace(epoch, acknowledged=in_units(found.H, found.size, epoch.size), knock=None))
        return "the present drift is acknowledged; no coordinate has moved"

    def _tie(self, pairs: list[tuple[float, float, float, float]]) -> str:
        """`pairs` holds four of (x, y in the present view, x, y in the reference)."""
        epoch, frame, tracker = self._epoch(), self._present(), self._camera.tracker
        if len(pairs) != 4 or frame.view is None:
            raise UserError("a tie takes four pairs of points")
        job = tracker.job(frame.view, frame.clock_s, epoch.map)
        found = manual_tie.tie(job, np.array(pairs)[:, :2], np.array(pairs)[:, 2:])
        if isinstance(found, str):
            raise UserError(found)
        snapshot = tracker.with_anchor(job, "tie", found[0])
        self._camera.begin(epoch, snapshot if self._pipeline.latest else tracker.starting(snapshot.map))
        anchor, how = snapshot.map.anchors[-1], "refined on the pictures" if found[1] else "from the four points alone"
        self._pipeline.announce("ANCHOR_CHANGED", action="added", anchor=anchor.id, reason="tie")
        return f"anchor {anchor.id} is tied to within {anchor.error * px_per_unit(epoch.size):.1f} px, {how}"


def _fate_of_zones(epoch: Epoch, zones: list[Zone]) -> str:
    if any(epoch.zones.get(zone.digest, ()) is None for zone in zones):
        return "zones are withheld until they are drawn again, since the old reference does not match this one"
    return "zones stay on their ground"
