"""Pictures, folders and videos as cameras and sync tools leave them."""

import subprocess
from datetime import datetime, timezone
from fractions import Fraction

import av
import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

import framedrift
from framedrift.daemon.config.site import Source
from framedrift.daemon.simulator.encoding import encode
from framedrift.daemon.sources.decoding import plane_of, view_of
from framedrift.daemon.sources.frame import Link
from framedrift.daemon.sources.jpeg import as_jpeg
from framedrift.daemon.sources.times import dated
from framedrift.daemon.sources.watched import WatchedFolder
from framedrift.estimators.image.light import infrared
from tests.commands import analyze, run
from tests.support import SIZE, error_px, pose, shot, write_pictures


def pans(results):
    return [each["drift"] and round(each["drift"]["x_px"]) for each in results]


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.7])
@pytest.mark.parametrize("lost", [536, 1460])
def test_a_jpeg_that_lost_a_packet_is_damaged_and_never_the_reference(tmp_path, share, lost):
    whole = as_jpeg(shot(30))
    start = round(share * len(whole))
    (write_pictures(tmp_path, [0, 2]) / "img0.jpg").write_bytes(whole[:start] + whole[start + lost :])
    results = list(framedrift.analyze(tmp_path))
    assert results[0]["reason"] == "damaged_frame" and pans(results) == [None, 0, 2]


@pytest.mark.parametrize(
    "spoil",
    [lambda whole: whole[:-2], lambda whole: whole + bytes(900), lambda whole: whole[:-2] + bytes(9) + whole[-2:]],
)
def test_padding_or_a_missing_end_marker_is_no_damage(tmp_path, spoil):
    (write_pictures(tmp_path, [0]) / "img2.jpg").write_bytes(spoil(as_jpeg(shot(4))))
    assert pans(framedrift.analyze(tmp_path)) == [0, 4]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("site_2026_05_01_120109.jpg", "05-01 12:01:09"), ("20260501_1201.jpg", "05-01 12:01:00"),
        ("2026/05/01/120109.jpg", "05-01 12:01:09"), ("cam01_20260501120109123.jpg", "05-01 12:01:09"),
        ("2026-05-01 02.30.00 PM.jpg", "05-01 14:30:00"), ("2026-05-01T14-30-00+0200.jpg", "05-01 12:30:00"),
        ("2026-05-01/cam_14-30-00.jpg", "05-01 14:30:00"), ("snap-1777645800.jpg", "05-01 14:30:00"),
        ("01-06-2026/093000.jpg|26-05-2026/093000.jpg", "06-01 09:30:00"), ("01-06-2026_093000.jpg", None),
        ("2026-05-01/img7.jpg", None), ("img20261399.jpg", None), ("WSCT0030.jpg", None),
        ("20260501_0001.jpg|20260501_0002.jpg|20260501_0003.jpg", None),
    ],
)  # fmt: skip
def test_a_time_in_a_path_is_right_or_absent(names, expected):
    moment = dated(names.split("|"), {}, timezone.utc, None).moments.get(names.split("|")[0])
    assert (moment and moment.time and f"{moment.time.astimezone(timezone.utc):%m-%d %T}") == expected


def test_an_exif_clock_that_was_never_set_gives_no_time():
    assert not dated(["a.jpg"], {"a.jpg": datetime(1970, 1, 1, 0, 5)}, timezone.utc, None).moments


def test_pictures_go_in_the_order_taken_and_an_ambiguous_date_names_the_key(tmp_path):
    for pan, name in enumerate(["02-05-2026_120000.jpg", "01-06-2026_120000.jpg"]):
        write_pictures(tmp_path / "in", [pan], name)
    assert "source.time_format" in run("analyze", tmp_path / "in").stderr
    results = list(framedrift.analyze(tmp_path / "in", {"source": {"time_format": "%d-%m-%Y_%H%M%S"}}))
    assert pans(results) == [0, 1] and results[0]["time"].startswith("2026-05-02")


def test_every_format_and_linked_folder_is_read_and_the_rest_is_named(tmp_path):
    folder = write_pictures(tmp_path / "in", [0], "a.webp")
    (folder / "b.jfif").write_bytes(as_jpeg(shot(2)))
    pillow_heif.from_pillow(Image.fromarray(shot(4)[..., ::-1])).save(folder / "c.heic")
    (folder / "d").symlink_to(write_pictures(tmp_path / "elsewhere", [6]))
    (folder / "loop").symlink_to(folder)
    (folder / "e.cr2").write_bytes(b"raw")
    cv2.imwrite(str(folder / "0_small.jpg"), shot(size=(160, 90)))
    assert pans(analyze(folder)) == [0, 2, 4, 6]
    assert all(name in run("analyze", folder).stderr for name in ("e.cr2", "0_small.jpg"))
    assert [each["file"] for each in analyze(folder, "--include", "*.j*", "--exclude", "b*")] == ["d/img1.jpg"]


def test_an_upload_that_ends_while_earlier_pictures_are_measured_is_given_once(tmp_path):
    whole = as_jpeg(shot(2))
    (write_pictures(tmp_path, [0]) / "img2.jpg").write_bytes(whole[:8000])
    frames = WatchedFolder(Source(url=str(tmp_path)), None).frames(Link())
    given = [next(frames)]
    (tmp_path / "img2.jpg").write_bytes(whole)
    given.append(next(frames))
    (tmp_path / "img3.jpg").write_bytes(whole)
    assert [each.file for each in (*given, next(frames))] == ["img1.jpg", "img2.jpg", "img3.jpg"]


def test_a_videos_rotation_and_pixel_shape_are_honoured(tmp_path):
    encode((cv2.resize(np.rot90(shot(pan)), (360, 480)) for pan in (0, 5)), tmp_path / "raw.mp4", (360, 480))
    with av.open(tmp_path / "raw.mp4") as source, av.open(tmp_path / "coded.mp4", "w") as target:
        stream = target.add_stream("libx264", 5, width=360, height=480)
        stream.codec_context.sample_aspect_ratio = Fraction(3, 4)
        for frame in [*source.decode(video=0), None]:
            target.mux(stream.encode(frame))
    turn = ["ffmpeg", "-v", "error", "-i", "coded.mp4", "-c", "copy", "-metadata:s:v", "rotate=270", "turned.mp4"]
    subprocess.run(turn, cwd=tmp_path, check=True)
    last = analyze(tmp_path / "turned.mp4", "--rectified", tmp_path / "out.mp4")[-1]
    width, height = last["size"]
    assert width / height == pytest.approx(16 / 9, abs=0.01) and abs(last["drift"]["x_px"]) == pytest.approx(
        5 * width / 640, abs=0.3
    )
    assert analyze(tmp_path / "out.mp4")[-1]["size"] == last["size"]


@pytest.mark.parametrize(("stuck", "crf", "reason"), [(True, 23, "frozen"), (False, 38, None)])
def test_one_picture_under_a_running_clock_is_frozen_and_a_quiet_scene_is_not(tmp_path, stuck, crf, reason):
    def frames(first):
        for index in range(120):
            picture = first.copy() if stuck else shot()
            yield cv2.putText(picture, f"06:41:{index // 2:02d}", (8, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3)

    encode(frames(shot()), tmp_path / "clip.mp4", SIZE, 2, crf=crf)
    results = list(framedrift.analyze(tmp_path / "clip.mp4", {"source": {"frozen_after_s": 20}}))
    assert results[-1]["reason"] == reason and error_px(results[5]["H"], pose()) < 0.5


def decoded(size, planes, colorspace=1, color_range=1):
    picture = av.VideoFrame(*size, "yuv420p")
    picture.colorspace, picture.color_range = colorspace, color_range
    for index, values in enumerate(planes):
        plane_of(picture, index)[:] = values
    return view_of(picture)


@pytest.mark.parametrize("size", [(640, 360), (1280, 720), (1920, 1080), (3840, 2160)])
def test_a_video_without_colour_is_infrared_at_any_size(size):
    luma = cv2.resize(cv2.cvtColor(shot(), cv2.COLOR_BGR2GRAY), size)
    assert infrared(decoded(size, (luma, 128, 128))) and not infrared(decoded(size, (luma, 126, 127)))


@pytest.mark.parametrize(
    ("colorspace", "color_range", "bgr"), [(1, 1, (72.5, 133, 98)), (1, 2, (77, 130, 99.5)), (5, 1, (74.7, 141, 100))]
)
def test_a_video_keeps_its_colours_under_its_own_matrix_and_range(colorspace, color_range, bgr):
    view = decoded((1920, 1080), (120, 105, 115), colorspace, color_range)
    assert view.swatch.mean((0, 1)) == pytest.approx(bgr, abs=1)
    assert view.colour(view.size).mean((0, 1)) == pytest.approx(bgr, abs=3)
