"""Pictures with known poses, and trackers that have seen them."""

import resource
from functools import cache

import cv2
import numpy as np

import framedrift
from framedrift.daemon.camera import Camera
from framedrift.daemon.config.loading import load_for_footage
from framedrift.daemon.pipeline import Pipeline
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.state.store import Store
from framedrift.estimators.geometry.homography import corners_px, distance
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image.pyramid import Pyramid

SIZE = 640, 360


@cache
def lens(seed=0):
    return SimulatedCamera(SIZE, seed)


def pose(pan=0, tilt=0, roll=0):
    return lens().turn(pan, tilt, roll)


def shot(pan=0, tilt=0, roll=0, *, seed=0, size=SIZE, **conditions):
    picture = lens(seed).shoot(Conditions(pose(pan, tilt, roll), **conditions))
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA if size < SIZE else cv2.INTER_CUBIC)


def view(*arguments, **conditions):
    return Pyramid.of(shot(*arguments, **conditions))


def frame(clock_s, *arguments, **conditions):
    return Frame(view(*arguments, **conditions), clock_s)


def site(**sections):
    return load_for_footage(None, sections)


def started(first=None, **sections):
    """A tracker whose reference is `first`."""
    tracker = framedrift.Tracker(settings=sections)
    assert tracker.update(shot() if first is None else first, 0).status == "TRACKING"
    return tracker


def adopt(loop, picture, from_reference, error):
    """Give a TrackingLoop one more anchor, whose tie is in units."""
    tie = Pose.roughly(RayWarp(from_reference), error, picture.size)
    loop.snapshot = loop.with_anchor(loop.job(picture, 0, loop.map), "age", tie)


def pipeline(folder=None, **sections):
    """What the daemon runs, with its store in `folder`."""
    store = folder and Store(folder)
    if store:
        store.mend()
    return Pipeline(Camera(site(state_dir=folder, **sections), store, None))


def error_px(found, truth, size=SIZE):
    return distance(np.array(found, float), np.array(truth, float), corners_px(tuple(size)))


def write_pictures(folder, pans, name="img{}.jpg"):
    for index, pan in enumerate(pans, 1):
        path = folder / name.format(index)
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), shot(pan))
    return folder


class FullDisk:
    """No file may be written past its first kilobyte."""

    def __enter__(self):
        self.limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1024, self.limits[1]))

    def __exit__(self, *_):
        resource.setrlimit(resource.RLIMIT_FSIZE, self.limits)
