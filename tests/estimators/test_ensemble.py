from itertools import islice
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from benchmarks.network import hard_moves
from framedrift.daemon.simulator.rendering import Conditions
from framedrift.estimators.geometry import homography
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.matching.aggregates import aggregate
from framedrift.estimators.settings import Aggregate, EnsembleSettings
from framedrift.estimators.solving import ensemble
from framedrift.estimators.tracking.tracker import TrackingLoop
from framedrift.models.runtime import OnnxModel
from tests.support import SIZE, error_px, pose, site, started, view

NAMES = get_args(Aggregate)


def members(*values):
    return np.array(values, float)[:, None, None] * np.ones((4, 2))


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "mean": 6.2,
        "median": 4,
        "gmean": 4,
        "gmean+mean": 5.1,
        "mean-worst": 3.75,
        "median-worst": 3,
        "geometric-median": 4,
        **{name: 3.75 for name in NAMES if name.endswith(("-corner", "-homography"))},
    }.items(),
)
def test_each_aggregate_on_known_values(name, expected):
    assert aggregate(members(1, 2, 4, 8, 16), name) == pytest.approx(np.full((4, 2), expected), abs=1e-3)


def test_nearest_members_are_chosen_per_corner_or_as_a_whole():
    corners = np.zeros((5, 4, 2))
    corners[0, 0], corners[1, 1] = 8, 4
    assert aggregate(corners, "euclidean-corner")[:2, 0].tolist() == [0, 0]
    assert aggregate(corners, "euclidean-homography")[:2, 0].tolist() == [0, 1]


def test_the_three_distances_disagree_on_who_is_furthest():
    spread = np.array([[10, 0], [-9, 0], [6, 6], [-5, -3], [-2, -3]], float)[:, None] * np.ones((4, 1))
    assert aggregate(spread, "euclidean-corner")[0].tolist() == [-2.5, 0]
    assert aggregate(spread, "manhattan-corner")[0].tolist() == [-1.5, -1.5]
    thin = (
        np.array([[10, 0], [-10, 0], [8, -1], [-8, -1], [0, 2]], float)[:, None] * np.array([1, 2.0]) * np.ones((4, 1))
    )
    assert aggregate(thin, "mahalanobis-corner")[0].tolist() == [0, -1]


def test_the_geometric_mean_takes_negative_coordinates():
    assert aggregate(members(-10, -7, 5), "gmean") == pytest.approx(np.full((4, 2), -7))


@pytest.mark.parametrize("name", NAMES)
@given(corners=st.integers(1, 6).flatmap(lambda count: arrays(float, (count, 4, 2), elements=st.floats(-200, 200))))
def test_any_aggregate_lies_among_its_members(name, corners):
    found = aggregate(corners, name)
    assert (found >= corners.min(0) - 1e-6).all() and (found <= corners.max(0) + 1e-6).all()


def test_the_first_member_is_the_original_and_the_rest_are_seeded():
    swatch = view().swatch
    one, again = (ensemble.perturbed(swatch, EnsembleSettings(members=4), np.random.default_rng(3)) for _ in range(2))
    assert np.allclose(one[0], swatch.transpose(2, 0, 1) / 255, atol=1e-6)
    assert np.array_equal(one, again) and not np.allclose(one[1], one[2]) and one.max() <= 1


def test_each_pass_is_one_call_with_the_whole_batch():
    network, batches = OnnxModel(), []

    def counting(moving, fixed):
        batches.append(len(moving))
        return network(moving, fixed)

    found = ensemble.propose(counting, view(), view(70, -25, 8, infrared=True), EnsembleSettings(members=7, passes=2))
    assert batches == [7, 7]
    assert error_px(homography.in_pixels(homography.inverse(found.anchor_to_frame), SIZE, SIZE), pose(70, -25, 8)) < 15


def test_the_network_rescues_a_roll_beyond_the_sweep_when_features_fail():
    estimates = []
    for model in (None, OnnxModel()):
        tracker = TrackingLoop(site(features={"min_matches": 1000}), model=model)
        tracker.update(view(), 0)
        estimates.append(tracker.update(view(40, 10, 18, infrared=True, grain=6), 100))
    assert estimates[0].reason == "no_match"
    assert estimates[1].method == "cnn" and error_px(estimates[1].H, pose(40, 10, 18)) < 3


def test_a_confident_network_alone_publishes_nothing_and_is_rate_limited():
    def sure_of_no_motion(moving, fixed):
        return np.tile(np.float32([0, 0, 0.05]), (len(moving), 256, 1))

    tracker = TrackingLoop(site(), model=sure_of_no_motion)
    tracker.update(view(), 0)
    elsewhere = view(load=1)
    assert all(tracker.update(elsewhere, 1 + step / 2).reason == "no_match" for step in range(240))
    assert 2 <= tracker.snapshot.network_runs <= 2 + 120 / 30


@pytest.mark.parametrize("index", [4, 8])
def test_a_proposal_with_a_large_zoom_is_refined_until_it_settles(index):
    camera, after = next(islice(hard_moves([None], 0), index, None))
    tracker = TrackingLoop(site(), model=OnnxModel())
    tracker.update(Pyramid.of(camera.shoot(Conditions())), 0)
    found = tracker.update(Pyramid.of(camera.shoot(after)), 3600)
    assert error_px(found.H, after.pose, camera.size) < min(1, found.error_px)


@pytest.mark.parametrize(("seed", "index"), [(0, 65), (100, 113)])
def test_a_search_that_locks_on_to_one_part_of_a_zoomed_view_goes_on_looking(seed, index):
    camera, after = next(islice(hard_moves([None], seed), index, None))
    tracker = TrackingLoop(site(), model=OnnxModel())
    tracker.update(Pyramid.of(camera.shoot(Conditions())), 0)
    found = tracker.update(Pyramid.of(camera.shoot(after)), 3600)
    assert error_px(found.H, after.pose, camera.size) < 3


def test_an_outline_that_matches_some_way_off_does_not_end_the_search():
    camera, after = next(islice(hard_moves([None], 0), 16, None))
    tracker = started(camera.shoot(Conditions()))
    assert error_px(tracker.update(camera.shoot(after), 3600).H, after.pose) < 3


@pytest.mark.parametrize(("spreads_px", "hopeless"), [([8], True), ([5, 5], True), ([5, 1], False)])
def test_a_batch_is_spared_unless_one_pair_grows_surer_once_it_is_warped(spreads_px, hopeless):
    left = list(spreads_px)

    def network(moving, fixed):
        assert len(moving) == 1
        return np.tile(np.float32([2, 0, left.pop(0)]), (1, 256, 1))

    assert ensemble.hopeless(network, view(), view(10)) == hopeless and not left
