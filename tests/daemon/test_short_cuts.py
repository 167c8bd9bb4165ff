"""What saves time in decoding must change no pixel that is kept, and no result."""

import json
import os

import numpy as np
import pytest

from framedrift.daemon.simulator.encoding import encode
from framedrift.daemon.sources.opening import footage_for, open_footage
from tests.support import SIZE, analyze, error_px, pipeline, pose, run, shot, site, write_pictures

PANS = [0.02 * index + 60 * (index > 70) for index in range(130)]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """With a keyframe every 50 frames, and a knock between two of them."""
    encode(map(shot, PANS), path := tmp_path_factory.mktemp("clip") / "clip.mp4", SIZE, 25)
    return path


def test_frames_without_the_loop_filter_are_marked_and_all_others_are_exact(clip):
    pairs = list(zip(footage_for(clip, site()), open_footage(clip), strict=True))
    assert [index for index, (quick, _) in enumerate(pairs) if quick.intact] == [*range(51), 100]
    assert all(np.array_equal(quick.view.luma, exact.view.luma) == quick.intact for quick, exact in pairs)


@pytest.mark.parametrize(("settings", "exact"), [({}, True), ({"zones": {"stats_interval_s": 0}}, False)])
def test_whoever_needs_every_frames_pixels_gets_them(clip, settings, exact):
    assert all(frame.intact for frame in footage_for(clip, site(**settings), exact=exact))


def test_the_anchor_that_a_knock_calls_for_waits_for_a_keyframe(clip):
    found = [each.estimate for each in pipeline().pump(footage_for(clip, site()), ())]
    assert [index for index, each in enumerate(found) if each.changes] == [0, 100]
    assert all(error_px(each.H, pose(pan)) < 0.5 for each, pan in zip(found, PANS, strict=True))


@pytest.mark.parametrize("kind", ["video", "folder"])
def test_one_core_gives_the_same_results_as_all(clip, tmp_path, kind):
    source = clip if kind == "video" else write_pictures(tmp_path / "in", PANS[::20])
    alone = run("analyze", source, preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]))
    one, every = (
        [result | {"run_id": 0, "elapsed_ms": 0} for result in results]
        for results in (map(json.loads, alone.stdout.splitlines()), analyze(source))
    )
    assert one == every and len(one) > 5
