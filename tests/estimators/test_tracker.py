from itertools import islice

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.peers import Framedrift
from benchmarks.scenarios import FPS, SCENARIOS, shots
from benchmarks.scoring import Score
from benchmarks.year import live_through
from framedrift.daemon.simulator.farm import noise
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.daemon.sources.frame import Frame
from framedrift.estimators.geometry.homography import IDENTITY, translation
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.tracking.tracker import TrackingLoop
from tests.support import SIZE, adopt, error_px, pose, shot, site, view


def started(first=None, **sections):
    tracker = TrackingLoop(site(**sections))
    assert tracker.update(first or view(), 0).status == "TRACKING"
    return tracker


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_scenario_is_held_without_a_wrong_answer(name):
    method, score, size = Framedrift(), Score(), (960, 540)
    for index, (picture, truth) in enumerate(shots(name, SimulatedCamera(size, 11), 81)):
        score.add(method(Frame(Pyramid.of(picture), index / FPS)), truth, size)
    assert score.share("held", "due") >= 0.99
    assert score.counts["wrong"] == score.counts["false_flags"] == 0
    assert score.counts["flagged"] >= 0.9 * score.counts["flags_due"]
    assert np.median(score.errors_px) < (0.4 if name == "night" else 0.15)


def test_wind_that_rises_within_seconds_gives_no_wrong_answer():
    method, score, size = Framedrift(), Score(), (1920, 1080)
    for index, (picture, truth) in enumerate(islice(shots("wind", SimulatedCamera(size, 4), 41), 25)):
        score.add(method(Frame(Pyramid.of(picture), index / FPS)), truth, size)
    assert score.counts["wrong"] == 0 and score.share("held", "due") > 0.9


@pytest.mark.parametrize("lean_px", [3, 6])
def test_a_crop_that_leans_slowly_and_evenly_is_not_a_drones_shear(lean_px):
    across, down = np.meshgrid(np.arange(SIZE[0], dtype=np.float32), np.arange(SIZE[1], dtype=np.float32))
    height, tracker, errors_px = np.clip((down / SIZE[1] - 0.55) / 0.45, 0, 1), started(), []
    for step in range(1, 90):
        leaning = across + np.float32(lean_px * min(1, step / 60)) * height
        picture = cv2.remap(shot(), leaning, down, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        errors_px.append(error_px(tracker.update(Pyramid.of(picture), step / 25).H, IDENTITY))
    assert max(errors_px) < 2 and errors_px[-1] < 0.2


def test_a_strip_of_scene_in_a_flat_picture_is_its_usual_coverage():
    def strip():
        picture = np.random.default_rng(len(found)).normal(128, 2, SIZE[::-1]).astype(np.uint8)
        picture[100:190] = view().luma[100:190]
        return Pyramid(picture)

    tracker, found = TrackingLoop(site()), []
    for step in range(30):
        found.append(tracker.update(strip(), step / 5))
    assert [each.status for each in found[10:]] == ["TRACKING"] * 20


def test_warping_a_frame_by_h_rectifies_it():
    moved = shot(20, -8, 1)
    found = started().update(Pyramid.of(moved), 1)
    assert found.drift.x_px == pytest.approx(20, abs=0.3)
    difference = cv2.absdiff(cv2.warpPerspective(moved, found.H, SIZE), shot())
    assert difference[40:-40, 40:-40].mean() < 6


def test_uncompressed_shifts_are_found_within_a_fiftieth_of_a_pixel():
    grey = cv2.cvtColor(SimulatedCamera((1280, 720), 2).shoot(Conditions(grain=0)), cv2.COLOR_BGR2GRAY)
    spectrum, errors = np.fft.fft2(cv2.GaussianBlur(grey, (0, 0), 0.7)), []
    tracker = None
    for index, (x, y) in enumerate([(0, 0), *np.random.default_rng(0).uniform(-1, 1, (12, 2))]):
        ramp = np.exp(2j * np.pi * (np.fft.fftfreq(1280) * x + np.fft.fftfreq(720)[:, None] * y))
        exact = Pyramid(np.fft.ifft2(spectrum * ramp).real[30:-30, 30:-30].clip(0, 255).round().astype(np.uint8))
        tracker = tracker or started(exact)
        errors.append(error_px(tracker.update(exact, index / 5).H, translation(x, y), exact.size))
    assert np.mean(errors[1:]) < 0.02


@settings(max_examples=12)
@given(st.floats(-90, 90), st.floats(-50, 50), st.floats(-7, 7))
def test_any_knock_is_found_on_the_next_frame(pan, tilt, roll):
    found = started().update(view(pan, tilt, roll), 0.2)
    assert error_px(found.H, pose(pan, tilt, roll)) < max(0.3, found.error_px)


@pytest.mark.parametrize(
    ("level", "grain", "reason"), [(0, 0, "dark"), (12, 3, "dark"), (128, 0, "obscured"), (200, 3, "obscured")]
)
def test_a_picture_with_nothing_but_a_caption_is_neither_reference_nor_match(level, grain, reason):
    blank = np.random.default_rng(0).normal(level, grain, SIZE[::-1]).clip(0, 255).astype(np.uint8)
    cv2.putText(blank, "2026-10-09 06:41:07 NORTH FIELD", (10, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 255, 1)
    tracker = TrackingLoop(site())
    assert tracker.update(Pyramid(blank), 0).reason == reason and not tracker.map.anchors
    assert tracker.update(view(), 1).status == "TRACKING"
    lost = tracker.update(Pyramid(blank), 2)
    assert (lost.reason, lost.H, lost.confidence) == (reason, None, 0)


def rows(shift, unique):
    """Plants on an exact grid, 40 px apart, over ground that is `unique`ly mottled."""
    plant = noise(np.random.default_rng(0), (40, 40), 5)
    world = 128 + 35 * np.tile(plant, (12, 22)) + unique * noise(np.random.default_rng(1), (880, 480), 6)
    return Pyramid(world[60:420, 120 + shift : 760 + shift].clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("gap_s", [0.2, 600])
def test_a_jump_of_exactly_one_row_is_not_mistaken_for_rest(gap_s):
    tracker = started(rows(0, 14))
    tracker.update(rows(0, 14), 0.2)
    assert error_px(tracker.update(rows(40, 14), 0.2 + gap_s).H, translation(40, 0)) < 0.2


def test_rows_that_repeat_exactly_are_a_conflict_once_the_track_is_broken():
    tracker = started(rows(0, 0))
    assert tracker.update(rows(1, 0), 0.2).drift.x_px == pytest.approx(1, abs=0.1)
    assert tracker.update(rows(43, 0), 600).reason == "conflict"


def test_what_stays_put_while_the_scene_moves_is_learnt_and_ignored():
    logo = (128 + 90 * noise(np.random.default_rng(0), (170, 110), 4)).clip(0, 255)[..., None]

    def stamped(pan, **conditions):
        picture = shot(pan, **conditions)
        picture[120:230, 230:400] = logo
        return Pyramid.of(picture)

    tracker = started(stamped(0))
    for step in range(1, 41):
        tracker.update(stamped(0.5 * step), step)
    assert tracker.map.sensor_evidence[24:34, 32:46].min() > 0.5
    assert tracker.update(stamped(20, covered=True), 700).H is None


@pytest.mark.parametrize(
    "masks",
    [
        {"scene": [[[0, 0], [0.75, 0], [0.75, 1], [0, 1]]]},
        {"sensor": [[[0, 0], [0.75, 0], [0.75, 1], [0, 1]]]},
        {"include": [[[0.75, 0], [1, 0], [1, 1], [0.75, 1]]]},
    ],
)
def test_masks_keep_the_fit_off_a_foreground_that_fills_most_of_the_picture(masks):
    picture = shot(2)
    picture[:, :470] = shot(-4)[:, :470]
    assert started(masks=masks).update(Pyramid.of(picture), 60).drift.x_px == pytest.approx(2, abs=0.4)


@pytest.mark.parametrize(
    ("options", "pan", "later_s", "reason"),
    [
        ({}, 60, 60, "shift"),
        ({"max_shift_px": 500}, 75, 60, "valid_area"),
        ({"check_interval_hours": 1000}, 0, 25 * 3600, "age"),
        ({"max_age_hours": 1000, "min_feature_ratio": 1}, 0, 25 * 3600, "daily_check"),
    ],
)
def test_each_trigger_adds_an_anchor_without_moving_the_coordinates(options, pan, later_s, reason):
    tracker = started(anchors=options)
    assert [(each.action, each.reason) for each in tracker.update(view(pan), later_s).changes] == [("added", reason)]
    assert error_px(tracker.update(view(pan + 1), later_s + 1).H, pose(pan + 1)) < 0.3


def test_thinning_support_adds_an_anchor():
    tracker, reasons = started(anchors={"max_age_hours": 1000, "check_interval_hours": 1000}), []
    for day in range(8):
        regrown = shot()
        regrown[:, 80 : 80 + 60 * day] = shot(seed=5)[::-1, 80 : 80 + 60 * day]
        for hour in range(0, 24, 3):
            changes = tracker.update(Pyramid.of(regrown), 60 + 86400 * day + 3600 * hour).changes
            reasons += [each.reason for each in changes if each.action == "added"]
    assert reasons == ["inlier_ratio"]


def test_fog_too_grainy_for_landmarks_does_not_use_up_the_anchors():
    camera = SimulatedCamera((1920, 1080), 3)
    tracker = started(Pyramid.of(camera.shoot(Conditions())))
    found = [tracker.update(Pyramid.of(camera.shoot(Conditions(fog=1.3, grain=7))), step / 25) for step in range(1, 16)]
    assert all(each.drift.max_px < min(3, each.error_px) for each in found)
    assert [each.method for each in found].count("structure") <= 2  # the others are followed, with no search
    assert len(tracker.map.anchors) <= 2


@pytest.mark.parametrize("flaw", [{"drops": True}, {"bend_px": 2.5}, {"load": 0.6}])
def test_a_flawed_frame_never_becomes_an_anchor(flaw):
    tracker = started()
    tracker.update(view(), 60)
    found = tracker.update(view(**flaw), 2 * 86400)
    assert found.status == "DEGRADED" and found.flags and len(tracker.map.anchors) == 1


def test_a_frame_after_lost_packets_never_becomes_an_anchor():
    tracker = started()
    assert tracker.update(view(60), 60, intact=False).reason is None and len(tracker.map.anchors) == 1


def with_keyframes(tracker, pictures):
    """Ten frames a second, of which one in 20 is intact."""
    return [tracker.update(picture, index / 10, intact=index % 20 == 0) for index, picture in enumerate(pictures, 1)]


def test_a_flag_that_was_raised_between_keyframes_is_lifted_at_the_next():
    found = with_keyframes(started(), [view()] * 25 + [view(exposure=0.35)] * 5 + [view()] * 12)
    assert "light_change" in found[27].flags and not found[-1].flags


def test_a_provisional_anchor_that_is_met_between_keyframes_is_tied_at_the_next():
    both = np.hstack([shot(load=1)[:, :130], shot()[:, 130:]])
    pictures = [view()] * 19 + [view(load=1)] * 83 + [Pyramid.of(both)] * 19
    found = with_keyframes(started(anchors={"provisional_after_s": 1}), pictures)
    assert "tied" in [change.action for each in found for change in each.changes]


def test_a_sound_audit_between_keyframes_is_not_repeated():
    tracker = started(tracking={"audit_interval_s": 3})
    audited = [
        "photometric" in tracker.update(view(), clock_s, intact=clock_s == 14).signals for clock_s in range(1, 15)
    ]
    assert audited == [False] * 12 + [True, False]


def test_another_resolution_keeps_the_reference_and_another_view_does_not():
    tracker, larger = started(), (1280, 720)
    to_small = np.array([[0.5, 0, -0.25], [0, 0.5, -0.25], [0, 0, 1]])
    for clock_s in (1, 1.2):
        assert error_px(tracker.update(view(5, size=larger), clock_s).H, pose(5) @ to_small, larger) < 0.3
    assert tracker.update(Pyramid.of(shot(load=1)[:, :480]), 2).reason == "view_changed"


def test_an_unknown_view_gets_a_provisional_anchor_and_no_h():
    tracker = started()
    for second in range(1, 40):
        found = tracker.update(view(load=1), second)
    assert found.reason == "no_match" and found.H is None
    assert error_px(found.frame_to_anchor_px, IDENTITY) < 0.2
    assert error_px(tracker.update(view(3), 41).H, pose(3)) < 0.3


def test_the_end_of_a_long_night_is_searched_at_once():
    tracker, night = started(), [view(exposure=0, grain=2) for _ in range(7)]
    assert {tracker.update(night[index % 7], index / 5).reason for index in range(1, 200)} == {"dark"}
    found = [tracker.update(view(30), 40 + index / 5) for index in range(4)]
    assert error_px(found[-1].H, pose(30)) < 0.3


def test_a_provisional_anchor_is_tied_in_by_a_frame_that_matches_both():
    tracker = started()
    tracker.update(view(4, load=1), 3600)
    assert not tracker.map.anchors[1].tied
    assert ("tied", 2) in [(each.action, each.anchor_id) for each in tracker.update(_halves(), 7200).changes]
    assert error_px(tracker.update(view(load=1), 10800).H, IDENTITY) < 1


def _halves():
    picture = shot()
    picture[:, :320] = shot(load=1)[:, :320]
    return Pyramid.of(picture)


def test_ties_tighten_when_anchors_meet_again():
    tracker = started()
    adopt(tracker, view(10), translation(-12 / 320, 0), 4 / 320)
    tracker.update(view(5), 60)
    loose = tracker.map.anchors[-1]
    assert loose.error * 320 < 0.5 and loose.tie.warp(np.zeros((1, 2)))[0, 0] * 320 == pytest.approx(-10, abs=0.3)


def test_only_a_search_in_other_anchors_frees_an_anchors_spectra():
    tracker = started()
    for pan in range(1, 5):
        adopt(tracker, view(pan), translation(-pan / 320, 0), 1 / 320)
    first, *others = tracker.map.anchors
    still, video = (tracker.job(view(), clock_s, tracker.map) for clock_s in (60, 0.04))

    def outlasts(visit, anchors):
        spectrum = still.searcher(first).anchor.coarse_spectrum
        for anchor in anchors:
            visit(anchor)
        return still.features_of(first).coarse_spectrum is spectrum

    assert outlasts(still.registrar, others) and outlasts(still.searcher, others[:2])
    assert not outlasts(still.searcher, others[:3]) and not outlasts(video.searcher, others[:1])


def test_a_short_year_ends_where_it_began_with_the_store_bounded(tmp_path):
    year = live_through("seasons", 40, SIZE, 3, tmp_path)
    assert not np.isnan(year.errors_px).any() and year.errors_px[-2] < 0.5
    assert year.changes["added"] > year.most_anchors == 12


def test_a_growing_crop_is_not_drift(tmp_path):
    assert max(live_through("growth", 25, (960, 540), 3, tmp_path).errors_px) < 1.5


def test_mud_on_the_lens_is_not_taken_for_ground_at_rest():
    mud = (128 + 70 * noise(np.random.default_rng(0), (200, 115), 4)).clip(0, 255)[..., None]

    def muddy(pan):
        picture = shot(pan)
        picture[120:235, 220:420] = mud
        return Pyramid.of(picture)

    tracker = started(muddy(0))
    for hour in range(1, 5):
        assert error_px(tracker.update(muddy(4), 3600 * hour).H, pose(4)) < 0.3


def test_two_equally_good_anchors_do_not_take_turns():
    views = [view(wind_px=2), view(wind_px=2)]
    tracker = started()
    for each in views:
        adopt(tracker, each, IDENTITY, 1e-5)
    assert sum(len(tracker.update(views[step % 2], 1 + step / 2).changes) for step in range(60)) < 10
