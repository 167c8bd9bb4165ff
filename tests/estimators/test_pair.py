import cv2
import numpy as np
import pytest

from framedrift import align
from framedrift.estimators.geometry.homography import corners_px, through
from tests.support import SIZE, error_px, pose, shot


@pytest.mark.parametrize(("method", "tolerance_px"), [("auto", 0.1), ("features", 1), ("phase", 2), ("cnn", 4)])
def test_each_method_takes_b_to_a_within_its_bound(method, tolerance_px):
    found = align(shot(), shot(9, -5), method=method)
    assert error_px(found.H, pose(9, -5)) < min(tolerance_px, max(0.05, found.error_px))


@pytest.mark.parametrize(
    "b_to_a",
    [
        np.vstack([cv2.getRotationMatrix2D((320, 220), 130, 0.4), [0, 0, 1]]),
        through(corners_px(SIZE), np.array([[150, 60], [520, 10], [630, 350], [20, 300]])),
    ],
    ids=["zoom and rotation", "viewpoint"],
)
def test_strong_moves(b_to_a):
    b = cv2.warpPerspective(shot(), b_to_a, SIZE, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    assert error_px(align(shot(), b).H, b_to_a) < 0.5


@pytest.mark.parametrize("other", [{"load": 1}, {"covered": True}])
def test_unrelated_pictures_have_no_answer(other):
    found = align(shot(), shot(**other))
    assert found.H is None and found.reason == "no_match"
