from functools import partial

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from framedrift.daemon.simulator.rendering import SimulatedCamera
from framedrift.estimators.geometry import homography as geometry
from framedrift.estimators.geometry.lens import Lens
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.geometry.resampling import Resampler
from framedrift.estimators.matching import keypoints, phase
from framedrift.estimators.matching.correspondences import Correspondences
from framedrift.estimators.solving.fit import fit
from framedrift.estimators.solving.prior import NO_EVIDENCE, Prior
from tests.support import SIZE, shot

pans = st.floats(-0.3, 0.3)


@given(pans, pans, st.floats(-20, 20), st.integers(100, 5000))
def test_pixels_and_units_describe_one_motion(pan, tilt, roll, width):
    size, turn = (width, width * 3 // 4), geometry.rotation(pan, tilt, roll)
    back = geometry.in_units(geometry.in_pixels(turn, size, size), size, size)
    assert geometry.distance(back, turn, geometry.corners(size)) < 1e-9


@given(pans, pans, st.floats(-20, 20), st.floats(1, 5))
def test_a_turn_has_no_zoom_stretch_or_shear(pan, tilt, roll, focal):
    motion = geometry.motion_of(geometry.rotation(pan, tilt, roll, focal))
    assert np.allclose(motion[3:6], 0, atol=1e-9)
    assert np.allclose(motion[6:], -motion[:2] / focal**2, atol=1e-9)


def test_drift_describes_the_centre_roll_and_scale():
    similarity = np.vstack([cv2.getRotationMatrix2D((319.5, 179.5), -2, 1.1), [0, 0, 1]])
    drift = geometry.drift(
        geometry.in_units(geometry.translation(7, -3) @ similarity, SIZE, SIZE).tolist(), SIZE, SIZE, None, None
    )
    assert (drift.x_px, drift.y_px, drift.roll_deg, drift.scale) == pytest.approx((7, -3, 2, 1.1))


@pytest.mark.parametrize(
    "bad", [np.diag([-1.0, 1, 1]), np.full((3, 3), np.nan), np.array([[1, 0, 0], [0, 1, 0], [2.0, 0, 1]])]
)
def test_mirrors_folds_and_nans_are_implausible(bad):
    assert not geometry.plausible(bad, geometry.corners(SIZE))


@pytest.mark.parametrize("outliers", [0.1, 0.3, 0.5, 0.7, 0.9])
def test_ransac_recovers_a_homography_among_outliers(outliers):
    rng, truth = np.random.default_rng(1), np.array([[0.95, 0.1, 0.05], [-0.08, 1.02, -0.03], [0.04, -0.06, 1]])
    anchor = rng.uniform(-1, 1, (600, 2))
    frame = geometry.project(truth, anchor) + rng.normal(0, 0.3 / 320, anchor.shape)
    frame[: round(600 * outliers)] = rng.uniform(-1, 1, (round(600 * outliers), 2))
    found = keypoints.consensus(keypoints.Matches(anchor, frame, 3 / 320), 12, iterations=100_000)
    assert geometry.distance(found, truth, geometry.corners((640, 640))) * 320 < 0.5


@pytest.mark.parametrize("count", [0, 3, 100])
def test_ransac_refuses_too_few_or_collinear_points(count):
    line = np.linspace(-1, 1, count)[:, None] * [1, 0.4] + np.random.default_rng(0).normal(0, 1e-3, (count, 2))
    assert keypoints.consensus(keypoints.Matches(line, line + 0.01, 3 / 320), 4) is None


@pytest.mark.parametrize("size", [(320, 180), (321, 179)])
@pytest.mark.parametrize("shift", [(0.5, 0), (-0.5, 0.5), (7.25, -3.5)])
def test_phase_correlation_keeps_half_pixels_small_at_any_size(size, shift):
    grey = cv2.cvtColor(shot(), cv2.COLOR_BGR2GRAY)
    moved = cv2.warpPerspective(grey, geometry.translation(*shift), SIZE, flags=cv2.INTER_LANCZOS4)
    fixed, moving = (phase.spectrum(each[100 : 100 + size[1], 100 : 100 + size[0]]) for each in (grey, moved))
    found = phase.correlate(fixed, moving)
    assert found.units * max(size) / 2 == pytest.approx(shift, abs=0.1)


def fitted(points, truth, noise_px, seed):
    seen = geometry.project(truth, points) + np.random.default_rng(seed).normal(0, noise_px / 320, points.shape)
    warp, prior = RayWarp(), Prior(SIZE, NO_EVIDENCE)
    for scales_px in ((30, 1, 0.5), (1, 0.5)):
        shifts_px, round_ = (warp.inverse()(seen) - points).T * 320, np.tile(np.eye(2), (len(points), 1, 1))
        pose = fit(warp, Correspondences(points, round_, shifts_px, np.ones(len(points)), 320), scales_px, prior).pose
        warp = pose.warp
    return warp.distance(RayWarp(truth), geometry.corners(SIZE)) * 320, pose.error(SIZE) * 320


lenses = st.floats(-0.4, 0).map(lambda k1: Lens(k1, -0.1 * k1 * k1))
PLACES = np.random.default_rng(0).uniform([-1, -0.56], [1, 0.56], (50, 2))


@given(lenses)
def test_a_lens_gives_back_the_points_whose_rays_it_gave(lens):
    assert lens.points(lens.rays(PLACES)) == pytest.approx(PLACES, abs=5e-5)


@given(lenses, st.floats(-0.1, 0.1), st.floats(-10, 10))
def test_a_pose_and_its_inverse_cancel_while_their_errors_add(lens, pan, roll):
    pose = Pose.roughly(RayWarp(geometry.rotation(pan, pan / 2, roll, 1.2), lens), 1e-3, SIZE)
    back = pose.then(pose.inverse())
    assert back.warp(PLACES) == pytest.approx(PLACES, abs=5e-5) and back.error(SIZE) > pose.error(SIZE)


def test_a_strip_of_horizon_gives_good_corners_and_a_true_bound():
    points = np.random.default_rng(0).uniform([-0.9, -0.03], [0.9, 0.03], (60, 2))
    errors, bounds = np.array([fitted(points, geometry.rotation(0.02, 0.005, 0.3), 0.2, seed) for seed in range(40)]).T
    assert np.median(errors) < 0.4
    assert np.mean(errors < bounds) >= 0.95


def test_data_that_contradict_the_prior_prevail():
    points = np.random.default_rng(0).uniform([-0.9, -0.5], [0.9, 0.5], (200, 2))
    assert fitted(points, np.array([[1.01, 0.004, 0], [0, 0.995, 0], [0.003, 0, 1]]), 0.05, 0)[0] < 0.06


@given(st.floats(-1e-4, 1e-4), st.floats(-1e-4, 1e-4), st.floats(-0.01, 0.01), st.floats(0, 3))
def test_overlap_is_right_even_where_edges_nearly_coincide(pan, tilt, roll, aside):
    moved = geometry.translation(aside, 0) @ geometry.rotation(pan, tilt, roll)
    assert geometry.overlap(moved.tolist(), SIZE, SIZE) == pytest.approx(max(0, 1 - aside / 2), abs=2e-3)


@pytest.mark.parametrize("layout", ["packed", "planes", "halved planes"])
@given(
    st.floats(0, 40),
    st.floats(-1, 1).map(lambda x: 3 * x**3),
    st.sampled_from([0, 60, 105, 140]),
    st.just((704, 400)) | st.tuples(st.integers(97, 704), st.integers(97, 400)),
)
@example(1, 0, 140, (704, 400))  # the last squares are a sliver, beside which the lens sees nothing
def test_a_redrawn_picture_takes_each_pixel_from_within_a_tenth_of_its_place(layout, pan, roll_deg, field_deg, size):
    camera, step = SimulatedCamera((704, 400), 0, None, field_deg), 1 + layout.startswith("halved")
    locate_px = partial(camera.at_rest, camera.turn(pan, pan / 3, roll_deg))
    resampler = Resampler(locate_px, (size[0] // step * step, size[1] // step * step))
    resampler = resampler.halved() if step == 2 else resampler
    places = np.indices((704 // step, 400 // step), np.float32).T
    parts = [places] if layout == "packed" else [places[..., 0], places[..., 1]]
    drawn = np.dstack([resampler.draw(part.copy(), cv2.BORDER_CONSTANT) for part in parts])
    pixels = np.indices(drawn.shape[1::-1]).T.reshape(-1, 2)
    truth = (locate_px((pixels + 0.5) * step - 0.5).reshape(drawn.shape) + 0.5) / step - 0.5
    assert np.abs(drawn - truth)[((truth > 1) & (truth < places[-2, -2])).all(2)].max() < 0.1


@given(
    st.floats(-200, 200),
    st.floats(-1, 1).map(lambda x: 2 * x**3),
    st.sampled_from([cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE]),
)
def test_a_plane_that_is_hardly_turned_is_drawn_as_one_warp_would_draw_it(shift_px, roll_deg, border):
    plane = cv2.cvtColor(shot(), cv2.COLOR_BGR2GRAY)
    matrix = cv2.getRotationMatrix2D((0, 0), roll_deg, 1) + np.array([[0, 0, shift_px], [0, 0, -shift_px / 3]])
    drawn = Resampler(lambda points: points @ matrix[:, :2].T + matrix[:, 2], SIZE).draw(plane, border, 16)
    whole = cv2.warpAffine(plane, matrix, SIZE, None, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, border, 16)
    differences = cv2.absdiff(drawn, whole)
    assert differences.max() < 0.1 * 255 and differences.mean() < 0.4
