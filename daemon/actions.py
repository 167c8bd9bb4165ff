"""What an operator can do to a camera's reference, the same whether or not the daemon is running."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from framedrift.daemon.camera import Camera
from framedrift.daemon.results import matrix
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.sources.pictures import read_picture
from framedrift.daemon.state import store
from framedrift.daemon.state.epoch import Epoch
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.logs import log
from framedrift.estimators import geometry, verify
from framedrift.estimators.arrays import Array
from framedrift.estimators.tracker import Tracker

STAGED_BACKUP = "restore.db"
_CLICK_ERROR_PX = 1.5
_LEAST_TRIANGLE = 0.01
Present = Callable[[], Frame]


def _epoch(camera: Camera) -> Epoch:
    """A copy to change, so that an action which cannot be stored changes nothing."""
    if camera.epoch is None:
        raise UserError("there is no reference yet; the daemon takes one from the first good frame")
    return deepcopy(camera.epoch)


def _pose(camera: Camera, epoch: Epoch, frame: Frame) -> Array | None:
    """A frame's homography to an epoch's reference, in pixels."""
    assert frame.view
    return Tracker(camera.site, deepcopy(epoch.memory)).update(frame.view, 0.0).frame_to_reference_px


def _switch(camera: Camera, epoch: Epoch, why: str, take: Callable[[Epoch], None], old_to_new: Array | None) -> str:
    old = camera.epoch
    epoch.vouched, epoch.expected_id, epoch.named_id = True, None, camera.named_id
    take(epoch)
    previous = old and (old.expected_id or old.reference_id)
    camera.announce(
        "REFERENCE_RESET", action=why, epoch=epoch.number, previous_reference_id=previous, H=matrix(old_to_new)
    )
    return f"the reference is now {epoch.reference_id} (epoch {epoch.number})"


def reset(camera: Camera, present: Present) -> str:
    """A new epoch, from the picture that the site file names if that is new, else from the present view."""
    old, named = camera.epoch, camera.site.reference
    if named and old and camera.named_id == old.reference_id and not old.expected_id:
        raise UserError(f"the site file names the reference, {named}; remove or change `reference` and reload first")
    frame = read_picture(named) if named else present()
    epoch = camera.new_epoch(frame, camera.site, "reset")
    epoch.previous = old.number if old else None
    new_to_old = _pose(camera, old, frame) if old and not old.expected_id else None
    old_to_new = None if new_to_old is None else geometry.inverse(new_to_old)
    camera.save()
    return _switch(camera, epoch, "reset", camera.begin, None if old_to_new is None else old_to_new / old_to_new[2, 2])


def revert(camera: Camera, present: Present) -> str:
    assert camera.store
    number = _epoch(camera).previous
    earlier = camera.store.load(number) if number in camera.store.states()[1] else None
    if not earlier:
        raise UserError("there is no earlier epoch")
    camera.save()
    return _switch(camera, earlier, "revert", camera.begin, None)


def acknowledge(camera: Camera, present: Present) -> str:
    epoch, frame = _epoch(camera), present()
    pose_px = None if camera.mismatched else _pose(camera, epoch, frame)
    if pose_px is None or frame.view is None:
        raise UserError("the track is lost, so there is no drift to acknowledge")
    epoch.acknowledged = geometry.in_units(pose_px, frame.view.size, epoch.size)
    camera.begin(epoch)
    return "the present drift is acknowledged; no coordinate has moved"


def tie(camera: Camera, present: Present, pairs: list[list[float]]) -> str:
    """`pairs` holds four of (x, y in the present view, x, y in the reference)."""
    epoch, view = _epoch(camera), present().view
    assert view
    here, there = (
        geometry.project(geometry.to_units(size), np.array(pairs, float)[:, at : at + 2])
        for size, at in ((view.size, 0), (epoch.size, 2))
    )
    for points, size in ((here, view.size), (there, epoch.size)):
        if (np.abs(points) > geometry.corners(size)[2] + 1e-3).any():
            raise UserError(f"a point lies outside its picture of {size[0]}x{size[1]}")
        if min(abs(np.linalg.det(np.c_[np.delete(points, k, 0), np.ones(3)])) for k in range(4)) < _LEAST_TRIANGLE:
            raise UserError("three of the points are nearly in a line; choose four that are far apart")
    to_reference = geometry.through(here, there)
    if not geometry.plausible(to_reference, view.size):
        raise UserError("these pairs fold or mirror the picture; check that each pair is the same spot")
    tracker = Tracker(camera.site, epoch.memory)
    frame = tracker.anchors.prepare_frame(view)
    if not frame.fit_to_anchor:
        raise UserError(f"the present view has too little detail to be an anchor ({frame.flatness})")
    reference = tracker.anchors.prepared(tracker.anchors.reference)
    if verdict := verify.judge(reference, frame, geometry.inverse(to_reference), expected=True):
        fit = verify.polish(reference, frame, verdict, "structure").fit
        to_reference, error, how = geometry.inverse(fit.anchor_to_frame), fit.error, "refined on the pictures"
    else:
        slips = np.random.default_rng(0).normal(0, _CLICK_ERROR_PX / geometry.px_per_unit(epoch.size), (200, 4, 2))
        errors = [
            geometry.distance(geometry.through(here, there + slip), to_reference, geometry.corners(view.size))
            for slip in slips
        ]
        error, how = float(np.quantile(errors, 0.95)), "from the four points alone"
    if error > 2 * camera.site.tracking.max_error:
        raise UserError("these points leave the corners too uncertain; choose four that are nearer the corners")
    anchor = tracker.adopt(view, "tie", to_reference, error)
    camera.begin(epoch)
    camera.announce("ANCHOR_CHANGED", action="added", anchor=anchor.id, reason="tie")
    return f"anchor {anchor.id} is tied to within {error * geometry.px_per_unit(epoch.size):.1f} px, {how}"


def restore(camera: Camera, present: Present) -> str:
    """From the backup that the command has put in the state folder."""
    folder = camera.site.state_folder
    store.restore(folder / STAGED_BACKUP, folder)
    camera.store = store.Store(folder)
    epoch = camera.store.load()
    assert epoch
    done = _switch(camera, epoch, "restore", camera.take_up, None)  # it is on the disk, whether or not more will fit
    camera.save()
    return done


ACTIONS: dict[str, Callable[..., str]] = {each.__name__: each for each in (reset, revert, acknowledge, tie, restore)}


def perform(camera: Camera, present: Present, request: dict[str, Any]) -> str:
    try:
        done = ACTIONS[request["action"]](camera, present, **request.get("arguments", {}))
    except sqlite3.Error as error:
        raise UserError(f"cannot read the anchors in {camera.site.state_folder}: {error}") from None
    log.info("anchor %s: %s", request["action"], done)
    return done
