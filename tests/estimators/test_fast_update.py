import cv2
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from framedrift.daemon.simulator.farm import noise
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.estimators.geometry.homography import in_pixels, translation
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.image.quality import row_bend_px
from framedrift.estimators.tracking.states import Tracking
from framedrift.estimators.tracking.tracker import TrackingLoop
from tests.support import SIZE, error_px, pose, shot, site, view

FPS = 25


def was_fast(tracker):
    return isinstance(tracker.snapshot.state, Tracking) and tracker.snapshot.state.track.fast_frames > 0


def settled(picture=None, **sections):
    tracker = TrackingLoop(site(**sections))
    for index in range(3):
        tracker.update(view() if picture is None else picture, index / FPS)
    return tracker


@settings(max_examples=5, phases=[Phase.generate])
@given(st.floats(-2, 2), st.floats(-2, 2), st.floats(-0.2, 0.2))
def test_fast_updates_follow_a_sway_as_closely_as_full_updates(pan, tilt, roll):
    trackers, errors_px = [settled(), settled(landmarks={"reading_interval_s": 0})], []
    for index in range(3, 30):
        aim = np.array([pan, tilt, roll]) * (1 - np.cos((index - 3) / 5)) / 2
        frame = view(*aim)
        found = [tracker.update(frame, index / FPS) for tracker in trackers]
        errors_px.append([error_px(each.H, pose(*aim)) for each in found])
        assert found[0].status == "TRACKING" and errors_px[-1][0] < max(0.1, found[0].error_px)
    fast, full = np.mean(errors_px, 0)
    assert fast < full + 0.02


def test_most_calm_frames_are_fast_updates_and_each_has_its_own_residuals():
    tracker = settled()
    steps = [(tracker.update(view(index / 20), index / FPS), was_fast(tracker)) for index in range(3, 53)]
    found, fast = zip(*steps, strict=True)
    assert sum(fast) >= 45
    assert len({each.reprojection_px for each in found}) == len({each.flow_residual_px for each in found}) == 50
    assert all(each.signals["flow_consistency"] > 0.9 and each.signals["coverage"] > 0.9 for each in found)


def test_there_are_none_when_turned_off():
    tracker = settled(landmarks={"reading_interval_s": 0})
    assert tracker.update(view(), 3 / FPS).reason is None and not was_fast(tracker)


def test_a_fast_update_never_costs_a_frame_its_grade():
    frames = [view(0.05 * index, grain=8) for index in range(8)]

    def run(tolerance_px):
        tracker = TrackingLoop(site(tracking={"tolerance_px": tolerance_px}))
        return [(tracker.update(frame, index / FPS), was_fast(tracker)) for index, frame in enumerate(frames)]

    (full, _), (fast, was) = run(3)[1:3]
    assert was and fast.warp_error_px > full.warp_error_px > 0.05
    (full, _), (then, was) = run((full.warp_error_px + fast.warp_error_px) / 2)[1:3]
    assert full.warp_error_px < fast.warp_error_px and then.H is not None and not was


def caged(picture, pitch_px, wire_px):
    for left in range(-360, 1000, pitch_px):
        for slant in (-360, 360):
            cv2.line(picture, (left + left % 5, 0), (left + left % 5 + slant, 360), (25, 25, 25), wire_px, cv2.LINE_AA)
    return Pyramid.of(picture)


@pytest.mark.parametrize("pan", [3.5, 6])
@pytest.mark.parametrize("wires", [(130, 4), (75, 3), (50, 3), (24, 2)], ids=str)
def test_a_cage_that_stays_put_does_not_hide_a_small_pan(wires, pan):
    tracker = settled(caged(shot(), *wires))
    for clock_s in range(4, 24, 3):
        found = tracker.update(caged(shot(pan), *wires), clock_s + 0.5)
        assert error_px(found.H, pose(pan)) < (1 if found.status == "TRACKING" else max(1, found.error_px))
    back = [tracker.update(caged(shot(), *wires), clock_s) for clock_s in range(26, 46, 3)]
    assert back[-1].status == "TRACKING" and error_px(back[-1].H, pose()) < 0.3


@pytest.mark.parametrize("change", [{"crop_px": (0, 3)}, {"shadow": 0.6}], ids=str)
def test_a_crop_that_moves_before_a_still_camera_is_not_taken_for_a_scene_behind_a_cage(change):
    found = settled().update(view(**change), 60)
    assert found.error_px < 3 and error_px(found.H, pose()) < 0.5


def test_shadows_that_creep_all_over_the_ground_are_no_scene_behind_a_cage():
    shade = 1 - 0.5 * np.clip(6 * noise(np.random.default_rng(5), (700, 360), 30) - 5, 0, 1)[..., None]
    tracker = TrackingLoop(site())
    for index, crept in enumerate((0, 5, 12)):
        found = tracker.update(Pyramid.of((shot() * shade[:, crept : crept + 640]).astype(np.uint8)), 600 * index)
        assert found.error_px < 1 and error_px(found.H, pose()) < 0.3


@pytest.mark.parametrize("roll", [0, 4])
def test_vibration_beyond_the_landmarks_reach_is_never_taken_for_a_move(roll):
    camera, tracker = SimulatedCamera(SIZE, 3), TrackingLoop(site())
    tracker.update(Pyramid.of(camera.shoot(Conditions())), 0)
    for index in range(30):
        shaken = Conditions(camera.turn(0, 0, roll), bend_px=4 * (index > 1))
        found = tracker.update(Pyramid.of(camera.shoot(shaken)), 60 + index / 5)
        assert (found.status == "TRACKING") == (index <= 1)


@given(st.floats(-8, 8), st.floats(-8, 8), st.sampled_from([0, 3]))
def test_bent_rows_are_told_from_straight_ones_under_a_pose_with_some_roll_and_zoom_wrong(roll_px, zoom_px, bend_px):
    rng = np.random.default_rng(0)
    places = rng.uniform(-1, 1, (200, 2)) * (1, 0.56)
    flow = places @ [[zoom_px, roll_px], [-roll_px, zoom_px]] + rng.normal(0, 0.1, places.shape)
    flow[:, 0] += bend_px * np.sin(10 * places[:, 1])
    assert row_bend_px(places, flow) == pytest.approx(0.7 * bend_px, rel=0.25)


def test_a_jump_of_one_row_during_vibration_is_not_kept():
    rng, (down, across) = np.random.default_rng(1), np.indices(SIZE[::-1], np.float32)
    world = (128 + 35 * np.tile(noise(rng, (40, 40), 5), (9, 20)) + 8 * noise(rng, (800, 360), 6)).astype(np.float32)
    tracker = TrackingLoop(site())
    for index in range(14):
        moved = 40 + 40 * (index >= 5) + (3 <= index < 10) * np.sin(down / 30 + 0.9 * index)
        picture = cv2.remap(world, across + moved, down, cv2.INTER_CUBIC) + rng.normal(0, 1.5, down.shape)
        found = tracker.update(Pyramid(picture.clip(0, 255).astype(np.uint8)), index / 5)
    assert error_px(found.H, translation(40, 0)) < 0.5


def test_a_gust_is_told_from_a_move_without_a_search():
    tracker = settled()
    found = tracker.update(view(wind_px=2), 3 / FPS)
    assert found.method == "landmarks" and "phase_response" in found.signals and error_px(found.H, pose()) < 0.2


@pytest.mark.parametrize(
    "change",
    [{"pan": 1}, {"pan": 30}, {"load": 0.3}, {"drops": True}, {"bend_px": 2}, {"wind_px": 2}, {"covered": True}],
    ids=str,
)
def test_the_first_frame_of_any_change_gets_a_full_update(change):
    tracker = settled()
    assert was_fast(tracker)
    tracker.update(view(**change), 3 / FPS)
    assert not was_fast(tracker)


def test_a_drone_that_starts_to_tilt_over_a_strip_of_scene_soon_gets_a_full_update():
    def strip(picture):
        picture[:110] = picture[180:] = 128
        return picture

    tracker = settled(Pyramid.of(strip(shot(grain=0.5))))
    fast = [was_fast(tracker)]
    for index in range(3, 7):
        truth = in_pixels(np.array([[1, 0, 0], [0, 1, 0], [0, 0.0008 * (index - 2), 1]]), SIZE, SIZE)
        picture = cv2.warpPerspective(
            strip(shot(grain=0.5)), truth, SIZE, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, borderMode=1
        )
        tracker.update(Pyramid.of(picture), index / FPS)
        fast.append(was_fast(tracker))
    assert fast[0] and not all(fast)


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_flat_frame_shifts_no_patch_and_is_lost_all_the_same(level):
    assert settled().update(Pyramid(np.full_like(view().luma, level)), 3 / FPS).H is None


def test_a_jump_of_exactly_one_row_does_not_pass_a_fast_update():
    plant = noise(np.random.default_rng(0), (40, 40), 5)
    world = 128 + 35 * np.tile(plant, (9, 20)) + 8 * noise(np.random.default_rng(1), (800, 360), 6)
    before, after = (Pyramid(world[:, left : left + 640].clip(0, 255).astype(np.uint8)) for left in (40, 80))
    tracker = settled(before)
    assert was_fast(tracker)
    assert error_px(tracker.update(after, 3 / FPS).H, translation(40, 0)) < 0.2


def test_a_provisional_anchor_gives_no_h_and_does_not_hide_the_way_back():
    tracker = settled(anchors={"provisional_after_s": 0.1})
    elsewhere = [view(load=1) for _ in range(5)]
    found = [tracker.update(elsewhere[index % 5], index / FPS) for index in range(3, 78)]
    assert all(each.H is None for each in found)
    assert error_px(found[-1].frame_to_anchor_px, translation(0, 0)) < 0.2
    assert error_px(tracker.update(view(3), 78 / FPS).H, pose(3)) < 0.3


def test_a_long_quick_turn_is_mostly_fast_updates_and_makes_its_anchor_once_it_has_ended():
    tracker, steps = settled(), []
    for index, pan in enumerate(80 * np.sin(np.linspace(0, 1, 60) * np.pi / 2) ** 2, 3):
        found = tracker.update(view(pan), index / FPS)
        assert error_px(found.H, pose(pan)) < min(0.5, max(0.1, 1.5 * found.error_px))
        steps.append((was_fast(tracker), pan, found.changes))
    assert sum(fast for fast, _, _ in steps) > 35 and all(pan > 75 for _, pan, changes in steps if changes)


def test_unbroken_vibration_is_flagged_without_a_search_and_its_end_is_seen():
    camera = SimulatedCamera((1280, 720), 2)
    tracker = settled(Pyramid.of(camera.shoot(Conditions())))
    for index in range(3, 20):
        found = tracker.update(Pyramid.of(camera.shoot(Conditions(bend_px=3))), index / FPS)
        assert "rolling_shutter" in found.flags and found.method == "landmarks" and found.drift.max_px < found.error_px
    assert was_fast(tracker)
    assert tracker.update(Pyramid.of(camera.shoot(Conditions())), 20 / FPS).status == "TRACKING"


def test_a_change_of_resolution_is_seen_at_once():
    found = settled().update(Pyramid.of(cv2.resize(shot(), (1280, 720))), 3 / FPS)
    assert [each.reason for each in found.changes] == ["resolution"]


def test_without_fast_updates_a_crop_that_starts_to_lean_after_a_long_calm_is_not_followed_for_long():
    camera, tracker = SimulatedCamera(SIZE, 1), TrackingLoop(site(landmarks={"reading_interval_s": 0}))
    for index in range(60):
        now = Conditions(crop_px=(1e-6 + 0.3 * max(0, index / 2 - 14), 0), wind_px=0.5)
        assert error_px(tracker.update(Pyramid.of(camera.shoot(now)), index / 2).H, pose()) < 2
