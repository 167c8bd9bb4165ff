"""What ordinary farm cameras do: wide lenses, crops that move as one, overlays, and poor first frames."""

from itertools import product

import cv2
import numpy as np
import pytest

import framedrift
from benchmarks.peers import Framedrift
from benchmarks.scenarios import FIELD, FPS, camera_for, shots
from benchmarks.scoring import Score
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.daemon.sources.frame import Frame
from framedrift.estimators.image.pyramid import Pyramid
from tests.commands import run
from tests.support import SIZE, error_px, pose, shot, started

HD = 1280, 720
POINTS = np.array([[x, y] for x in (0.12, 0.5, 0.88) for y in (0.12, 0.5, 0.88)]) * HD


@pytest.mark.parametrize("step_s", [1 / FPS, 86400], ids=["video", "daily"])
@pytest.mark.parametrize("name", FIELD)
def test_every_field_scenario_is_held_at_points(name, step_s):
    method, score, size = Framedrift(), Score(), (960, 540)
    for index, (picture, truth) in enumerate(shots(name, camera_for(name, size, 11), 61 if step_s < 1 else 25)):
        score.add(method(Frame(Pyramid.of(picture), index * step_s)), truth, size)
    assert score.share("held", "due") == 1 and score.counts["wrong"] == 0
    assert max(score.errors_px) < 1
    assert np.median(score.errors_px) < 0.3


def drifted(tracker, camera, steps=12):
    """The last estimate, and where the POINTS truly were."""
    for step in range(steps + 1):
        aim = camera.turn(5 * step, -2 * step, 0.1 * step)
        found = tracker.update(camera.shoot(Conditions(aim)), step)
    return found, camera.at_rest(aim, POINTS)


def missed_px(found, truth):
    return np.linalg.norm(found.to_reference(POINTS) - truth, axis=1)


@pytest.mark.parametrize("wide_deg", [90, 120])
def test_the_warp_is_right_where_h_cannot_be_and_h_says_so(wide_deg):
    found, truth = drifted(framedrift.Tracker(), SimulatedCamera(HD, 1, wide_deg=wide_deg))
    assert missed_px(found, truth).max() < 0.3
    by_h = np.linalg.norm(cv2.perspectiveTransform(POINTS[None], found.H)[0] - truth, axis=1)
    assert "lens" in found.flags and found.status == "DEGRADED" and by_h.max() < found.error_px


def test_pan_is_given_in_degrees_once_the_focal_length_is_known():
    camera = SimulatedCamera(HD, 1, wide_deg=100)
    assert started().update(shot(0.1), 1).drift.pan_deg is None
    found = drifted(framedrift.Tracker(settings={"lens": {"field_of_view_deg": 100}}), camera)[0]
    assert found.drift.pan_deg == pytest.approx(np.degrees(np.arctan(60 / 640 / camera.focal)), rel=0.1)


def test_the_lens_outlasts_a_restart_and_is_exported_for_opencv_and_read_back(tmp_path):
    camera, file = SimulatedCamera(HD, 1, wide_deg=105), tmp_path / "lens.yml"
    with framedrift.Tracker(state=tmp_path / "state") as tracker:
        learnt = drifted(tracker, camera)[0].warp.k
    with framedrift.Tracker(state=tmp_path / "state") as tracker:
        assert tracker.update(camera.shoot(Conditions()), 0).warp.k[0] == pytest.approx(learnt[0], abs=0.02)
    run("anchor", "lens", tmp_path / "state", file)
    stored = cv2.FileStorage(str(file), cv2.FILE_STORAGE_READ)
    assert stored.getNode("camera_matrix").mat()[0, 0] == pytest.approx(640 / np.radians(105 / 2), rel=0.05)
    found, truth = drifted(framedrift.Tracker(settings={"lens": {"calibration": str(file)}}), camera, 1)
    assert found.warp.k[0] == pytest.approx(learnt[0], abs=0.02) and missed_px(found, truth).max() < 0.1


def test_a_change_of_zoom_is_followed():
    camera, tracker = SimulatedCamera(HD, 1, wide_deg=100), framedrift.Tracker()
    drifted(tracker, camera)
    zoom = cv2.getRotationMatrix2D((639.5, 359.5), 0, 1.08)
    for hour in range(1, 5):
        aim = camera.turn(30 * (hour - 1), 0)
        found = tracker.update(
            cv2.warpAffine(camera.shoot(Conditions(aim)), zoom, HD, flags=cv2.INTER_CUBIC), 3600 * hour
        )
        unzoomed = cv2.transform(POINTS[None], cv2.invertAffineTransform(zoom))[0]
        assert missed_px(found, camera.at_rest(aim, unzoomed)).max() < 0.5


def test_a_zone_on_firm_ground_has_a_tighter_bound_than_a_far_corner():
    def hazy(pan):
        picture = shot(pan)
        picture[:, 260:] = 128
        return picture

    near, far = started(hazy(0)).update(hazy(8), 60).error_at([[130, 180], [630, 350]])
    assert far > 1.5 * near


@pytest.mark.parametrize("step_s", [0.2, 600])
def test_an_overlay_never_outvotes_the_scene_and_alone_is_no_track(step_s):
    tracker = started(shot(overlay=True))
    for step in range(1, 12):
        found = tracker.update(shot(step, overlay=True), step * step_s)
        assert error_px(found.H, pose(step)) < min(1, max(0.5, found.error_px))
    assert tracker.update(shot(overlay=True, covered=True), 12 * step_s).H is None


def test_a_mostly_covered_picture_never_becomes_an_anchor():
    tracker = started()
    tracker.update(shot(), 60)
    assert not tracker.update(shot(load=0.6), 3 * 86400).changes


def card():
    picture = np.full((*SIZE[::-1], 3), 40, np.uint8)
    return cv2.putText(picture, "CAMERA OFFLINE", (120, 190), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (255, 255, 255), 3)


SPOILERS = {
    "card": card,
    "bars": lambda: cv2.resize(np.uint8([[*product((0, 191), repeat=3)]]), SIZE, interpolation=cv2.INTER_NEAREST),
    "black night": lambda: shot(exposure=0, overlay=True),
    "out of focus": lambda: cv2.GaussianBlur(shot(), (0, 0), 4),
    "blown out": lambda: shot(exposure=4),
}


@pytest.mark.parametrize("name", SPOILERS)
def test_a_poor_start_does_not_become_the_reference(name):
    tracker = framedrift.Tracker()
    assert all(tracker.update(SPOILERS[name](), step / 5).H is None for step in range(5))
    found = [tracker.update(shot(), 1 + step / 5) for step in range(10)][-1]
    assert found.status == "TRACKING" and found.error_px < 0.3


def test_a_camera_put_up_at_night_is_tracking_by_day():
    tracker = started(shot(infrared=True, grain=5))
    found = [tracker.update(shot(3), 3600 * hour) for hour in range(1, 5)][-1]
    assert found.status == "TRACKING" and error_px(found.H, pose(3)) < 1


def test_a_stream_that_turns_squeezed_is_answered_for_its_own_size_at_once():
    tracker = started()
    for index, size in enumerate([(640, 360)] * 5 + [(480, 360)] * 5 + [(640, 360)] * 2, 1):
        assert tracker.update(cv2.resize(shot(), size), index / 5).size == size


def test_a_squeezed_substream_matches_its_main_stream():
    squeezed, to_main = shot(5, size=(480, 360)), np.array([[4 / 3, 0, 1 / 6], [0, 1, 0], [0, 0, 1]])
    for found in (started().update(squeezed, 1), framedrift.align(shot(), squeezed)):
        assert error_px(found.H, pose(5) @ to_main, (480, 360)) < 0.5
