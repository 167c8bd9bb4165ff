import cv2
import numpy as np
import pytest
from framedrift.estimators.glance import Glance
from hypothesis import given, settings
from hypothesis import strategies as st

from framedrift.daemon.simulator.farm import noise
from framedrift.estimators.geometry.homography import in_pixels, translation
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.tracking.tracker import Tracker
from tests.support import SIZE, error_px, pose, shot, site, view

FPS = 25


@pytest.fixture
def glances(monkeypatch):
    """Whether each glance gave an answer."""
    answered, read = [], Glance.read

    def counted(*arguments):
        answered.append((reading := read(*arguments)) is not None)
        return reading

    monkeypatch.setattr(Glance, "read", counted)
    return answered


def settled(picture=None, **sections):
    tracker = Tracker(site(**sections))
    for index in range(3):
        tracker.update(view() if picture is None else picture, index / FPS)
    return tracker


@settings(max_examples=5)
@given(st.floats(-2, 2), st.floats(-2, 2), st.floats(-0.2, 0.2))
def test_glances_follow_a_sway_as_closely_as_full_readings(pan, tilt, roll):
    trackers, errors_px = [settled(), settled(landmarks={"reading_interval_s": 0})], []
    for index in range(3, 30):
        aim = np.array([pan, tilt, roll]) * (1 - np.cos((index - 3) / 5)) / 2
        frame = view(*aim)
        found = [tracker.update(frame, index / FPS) for tracker in trackers]
        errors_px.append([error_px(each.H, pose(*aim)) for each in found])
        assert found[0].status == "TRACKING" and errors_px[-1][0] < max(0.1, found[0].error_px)
    glanced, full = np.mean(errors_px, 0)
    assert glanced < full + 0.02


def test_most_calm_frames_are_glances_and_each_has_its_own_residuals(glances):
    tracker = settled()
    found = [tracker.update(view(index / 20), index / FPS) for index in range(3, 53)]
    assert all(glances) and len(glances) >= 45
    assert len({each.reprojection_px for each in found}) == len({each.flow_residual_px for each in found}) == 50
    assert all(each.signals["flow_consistency"] > 0.9 and each.signals["coverage"] > 0.9 for each in found)


@pytest.mark.parametrize(
    "sections", [{"landmarks": {"reading_interval_s": 0}}, {"tracking": {"tolerance_px": 0.05}}], ids=["off", "strict"]
)
def test_there_are_none_when_turned_off_or_without_precision_to_spare(glances, sections):
    assert settled(**sections).update(view(), 3 / FPS).reason is None and not glances


@pytest.mark.parametrize(
    "change",
    [{"pan": 1}, {"pan": 30}, {"load": 0.3}, {"drops": True}, {"bend_px": 2}, {"wind_px": 2}, {"covered": True}],
    ids=str,
)
def test_the_first_frame_of_any_change_gets_a_full_reading(glances, change):
    settled().update(view(**change), 3 / FPS)
    assert glances == [True, False]


def test_a_drone_that_starts_to_tilt_over_a_strip_of_scene_soon_gets_a_full_reading(glances):
    def strip(picture):
        picture[:110] = picture[180:] = 128
        return picture

    tracker = settled(Pyramid.of(strip(shot(grain=0.5))))
    for index in range(3, 7):
        truth = in_pixels(np.array([[1, 0, 0], [0, 1, 0], [0, 0.0008 * (index - 2), 1]]), SIZE, SIZE)
        picture = cv2.warpPerspective(
            strip(shot(grain=0.5)), truth, SIZE, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, borderMode=1
        )
        tracker.update(Pyramid.of(picture), index / FPS)
    assert glances[0] and not glances[-1]


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_flat_frame_shifts_no_patch_and_is_lost_all_the_same(level):
    assert settled().update(Pyramid(np.full_like(view().luma, level)), 3 / FPS).H is None


def test_a_jump_of_exactly_one_row_does_not_pass_a_glance(glances):
    plant = noise(np.random.default_rng(0), (40, 40), 5)
    world = 128 + 35 * np.tile(plant, (9, 20)) + 8 * noise(np.random.default_rng(1), (800, 360), 6)
    before, after = (Pyramid(world[:, left : left + 640].clip(0, 255).astype(np.uint8)) for left in (40, 80))
    found = settled(before).update(after, 3 / FPS)
    assert glances == [True, False] and error_px(found.H, translation(40, 0)) < 0.2


def test_glances_at_a_provisional_anchor_give_no_h_and_do_not_hide_the_way_back(glances):
    tracker = settled(anchors={"provisional_after_s": 0.1})
    elsewhere = [view(load=1) for _ in range(5)]
    found = [tracker.update(elsewhere[index % 5], index / FPS) for index in range(3, 78)]
    assert sum(glances) > 50 and all(each.H is None for each in found)
    assert error_px(found[-1].frame_to_anchor_px, translation(0, 0)) < 0.2
    assert error_px(tracker.update(view(3), 78 / FPS).H, pose(3)) < 0.3


def test_a_change_of_resolution_is_seen_at_once():
    found = settled().update(Pyramid.of(cv2.resize(shot(), (1280, 720))), 3 / FPS)
    assert [each.reason for each in found.changes] == ["resolution"]
