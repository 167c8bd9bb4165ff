"""Tying a view to the reference by four pairs of points that a person has picked."""

from __future__ import annotations

import numpy as np

from framedrift.estimators.arrays import Array
from framedrift.estimators.geometry.homography import corners, project, px_per_unit, to_units
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.solving import tiling
from framedrift.estimators.tracking.job import Job

_CLICK_ERROR_PX = 1.5
_LEAST_TRIANGLE = 0.01
"""Twice the area, in units, of any three of the points."""


def tie(job: Job, here_px: Array, there_px: Array) -> tuple[Pose, bool] | str:
    """The tie, and whether the pictures themselves confirmed it; or what is wrong with the points."""
    reference, size = job.map.reference, job.view.size
    here, there = project(to_units(size), here_px), project(to_units(reference.view.size), there_px)
    for points, extent in ((here, size), (there, reference.view.size)):
        if (np.abs(points) > corners(extent)[2] + 1e-3).any():
            return f"a point lies outside its picture of {extent[0]}x{extent[1]}"
        if min(abs(np.linalg.det(np.c_[np.delete(points, k, 0), np.ones(3)])) for k in range(4)) < _LEAST_TRIANGLE:
            return "three of the points are nearly in a line; choose four that are far apart"
    rest = RayWarp(lens=job.map.lens.lens)
    if not (guess := rest.joining(there, here)).plausible(reference.view.size):
        return "these pairs fold or mirror the picture; check that each pair is the same spot"
    if not job.frame.fit_to_anchor:
        return f"the present view has too little detail to be an anchor ({job.frame.flatness})"
    registrar = job.searcher(reference)
    if found := tiling.where_expected(registrar, guess):
        return registrar.polished(found).pose, True
    slips = np.random.default_rng(0).normal(0, _CLICK_ERROR_PX / px_per_unit(reference.view.size), (200, 4, 2))
    errors = [rest.joining(there + slip, here).inverse().distance(guess.inverse(), corners(size)) for slip in slips]
    if (error := float(np.quantile(errors, 0.95))) > 2 * job.settings.tracking.max_error:
        return "these points leave the corners too uncertain; choose four that are nearer the corners"
    return Pose.roughly(guess, error, size), False
