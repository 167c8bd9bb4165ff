import json
from datetime import datetime, timedelta

import cv2
import numpy as np
import pytest

import framedrift
from tests.commands import analyze
from tests.support import error_px, pose, shot, started, write_pictures

KINDS = {
    "grey": lambda picture: cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY),
    "one channel": lambda picture: picture[..., 1:2],
    "alpha": lambda picture: cv2.cvtColor(picture, cv2.COLOR_BGR2BGRA),
    "16 bits": lambda picture: picture.astype(np.uint16) * 257,
    "12 bits in 16": lambda picture: picture.astype(np.uint16) * 16,
    "crop": lambda picture: picture[:-7, :-11],
    "reversed channels": lambda picture: picture[..., ::-1],
    "column order": np.asfortranarray,
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_arrays_are_taken_as_users_have_them(kind):
    moved = kind(shot(6))
    found = started(kind(shot())).update(moved, 1)
    assert error_px(found.H, pose(6)) < 0.3 and found.rectify(moved).dtype == moved.dtype


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (None, "cv2.imread gives None"),
        (np.zeros((360, 640), np.float32), "not float32"),
        (np.zeros((3, 360, 640), np.uint8), "channels last"),
        (np.zeros((4, 4), np.uint8), "4x4"),
    ],
)
def test_other_images_are_refused_by_name_and_the_track_goes_on(image, words):
    tracker = started()
    with pytest.raises((TypeError, ValueError), match=words):
        tracker.update(image, 1)
    assert tracker.update(shot(), 2).status == "TRACKING"


def test_nothing_is_shared_with_the_caller():
    buffer = cv2.cvtColor(shot(), cv2.COLOR_BGR2GRAY)
    tracker = started(buffer)
    buffer[:] = cv2.cvtColor(shot(9), cv2.COLOR_BGR2GRAY)
    found = tracker.update(buffer, 1)
    assert error_px(found.H, pose(9)) < 0.3
    with pytest.raises(ValueError, match="read-only"):
        found.H[0, 0] = 2


def test_times_may_be_dates_missing_or_backwards():
    tracker, noon = framedrift.Tracker(shot()), datetime(2026, 6, 1, 12)
    for pan, time in ((3, noon), (40, None), (-20, noon - timedelta(days=9))):
        assert error_px(tracker.update(shot(pan), time).H, pose(pan)) < 0.3


def test_a_lost_estimate_maps_nothing():
    lost = started().update(shot(covered=True), 1)
    with pytest.raises(ValueError, match="obscured"):
        lost.to_reference([[1, 2]])


def test_analyze_yields_what_the_command_prints_and_each_result_carries_its_warp(tmp_path):
    ours, printed = list(framedrift.analyze(write_pictures(tmp_path, [0, 12]))), analyze(tmp_path)
    assert [each["H"] for each in ours] == [each["H"] for each in printed]
    warp = framedrift.Warp.from_result(json.dumps(printed[1]))
    assert warp.to_reference([[319.5, 179.5]])[0] == pytest.approx([331.5, 179.5], abs=0.1)
    assert warp.from_reference(warp.to_reference([[10, 20]]))[0] == pytest.approx([10, 20], abs=1e-3)


def test_a_state_folder_keeps_the_reference_and_refuses_another(tmp_path):
    with framedrift.Tracker(shot(), state=tmp_path) as tracker:
        first = tracker.reference_id
    with pytest.raises(framedrift.UserError, match="another reference"):
        framedrift.Tracker(shot(5), state=tmp_path)
    with framedrift.Tracker(state=tmp_path) as tracker:
        assert tracker.reference_id == first and error_px(tracker.update(shot(5)).H, pose(5)) < 0.3


def test_an_anchor_keeps_nothing_of_a_buffer_that_the_caller_goes_on_to_reuse():
    tracker, buffer = framedrift.Tracker(), np.empty((360, 640), np.uint8)
    for hour, pan in enumerate((0, 70, 130, 130)):
        buffer[:] = shot(pan, grain=0.5)[..., 1]
        found = tracker.update(buffer, 3600 * hour)
    assert found.drift.x_px == pytest.approx(130, abs=1)
