"""What saves time in decoding must change no pixel that is kept, and no result."""

import json
import os
import subprocess
import weakref
from collections import deque

import numpy as np
import pytest

from framedrift.daemon.simulator.encoding import encode
from framedrift.daemon.sources.opening import footage_for, open_footage
from tests.commands import run
from tests.support import SIZE, error_px, frame, pipeline, pose, shot, site, write_pictures

PANS = [0.02 * index + 15 * (index > 120) for index in range(170)]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """With a keyframe every 50 frames, and a knock between two of them."""
    encode(map(shot, PANS), path := tmp_path_factory.mktemp("clip") / "clip.mp4", SIZE, 25)
    return path


def test_frames_without_the_loop_filter_are_marked_and_all_others_are_exact(clip):
    pairs = list(zip(footage_for(clip, site()), open_footage(clip), strict=True))
    assert [index for index, (quick, _) in enumerate(pairs) if quick.intact] == [*range(101), 150]
    assert all(np.array_equal(quick.view.luma, exact.view.luma) == quick.intact for quick, exact in pairs)


@pytest.mark.parametrize(
    ("settings", "exact"),
    [({}, True), ({"zones": {"stats_interval_s": 0}}, False), ({"source": {"max_fps": 2}}, False)],
)
def test_whoever_needs_every_frames_pixels_gets_them(clip, settings, exact):
    assert all(each.intact for each in footage_for(clip, site(**settings), exact=exact))


def test_a_stream_that_refreshes_without_keyframes_loses_no_frame(clip, tmp_path):
    options = "-v error -c:v libx264 -preset veryfast -x264-params intra-refresh=1:bframes=0:keyint=30"
    subprocess.run(["ffmpeg", "-i", clip, *options.split(), tmp_path / "refreshed.mp4"], check=True)
    assert [each.intact for each in footage_for(tmp_path / "refreshed.mp4", site())] == [True] * len(PANS)


def test_the_anchor_that_a_knock_calls_for_waits_for_a_keyframe(clip):
    found = [each.estimate for each in pipeline(anchors={"max_shift_px": 10}).pump(footage_for(clip, site()), ())]
    assert [index for index, each in enumerate(found) if each.changes] == [0, 150]
    assert all(error_px(each.H, pose(pan)) < 0.5 for each, pan in zip(found, PANS, strict=True))


def test_while_a_frame_is_measured_the_only_other_picture_held_is_the_last_intact_one(monkeypatch):
    running, pictures, held = pipeline(), weakref.WeakValueDictionary(), []
    estimate = running.camera.estimate
    monkeypatch.setattr(running.camera, "estimate", lambda each: held.append(sorted(pictures)) or estimate(each))

    def decoded(index):
        made = frame(index / 25)._replace(intact=index in (0, 1, 4))
        pictures[index] = made.view
        return made

    deque(running.pump(map(decoded, range(6)), ()), 0)
    assert held[3:] == [[1, 3], [1, 4], [4, 5]]
    assert running.latest.frame.view is pictures[5]


@pytest.mark.parametrize(("kind", "drawn"), [("video", ""), ("video", "x.mp4"), ("folder", "x.mp4"), ("folder", "x")])
def test_one_core_gives_the_same_results_and_pictures_as_all(clip, tmp_path, kind, drawn):
    source = clip if kind == "video" else write_pictures(tmp_path / "in", PANS[::20])

    def made(name, cores):
        (folder := tmp_path / name).mkdir()
        options = ["--rectified", folder / drawn] * bool(drawn)
        lines = run("analyze", source, *options, preexec_fn=lambda: os.sched_setaffinity(0, cores)).stdout.splitlines()
        files = {path.name: path.read_bytes() for path in folder.rglob("*.*")}
        return [json.loads(line) | {"run_id": 0, "elapsed_ms": 0} for line in lines], files

    results, files = made("one", [min(os.sched_getaffinity(0))])
    assert (results, files) == made("all", os.sched_getaffinity(0))
    assert len(results) > 5 and len(files) == {"": 0, "x.mp4": 1, "x": len(results)}[drawn]
