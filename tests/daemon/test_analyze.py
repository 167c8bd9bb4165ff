import csv
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from benchmarks.accuracy import drifted
from benchmarks.peers import Framedrift
from benchmarks.rig import FRAMEDRIFT, ROOT, repeat, until
from benchmarks.scenarios import render
from benchmarks.scoring import Score
from framedrift.daemon.sources.pictures import Unreadable, decode, read_header
from tests.commands import analyze, refusal, run
from tests.support import SIZE, FullDisk, error_px, pose, shot, write_pictures

FIELDS = """schema site camera run_id seq time time_source pts file size status grade confidence reason flags
    reference_id reference_size epoch H error_px drift valid_ratio anchor method
    reprojection_px flow_residual_px signals warp zones zone_error_px zone_in_view zone_stats date picture_id late
    elapsed_ms"""


def test_a_video_gives_one_result_a_frame_in_order(tmp_path):
    truths = render("blind", tmp_path / "clip.mp4", 1, SIZE, 40)
    results = analyze(tmp_path / "clip.mp4")
    assert [(each["seq"], each["pts"]) for each in results] == [(index, index / 5) for index in range(40)]
    for result, truth in zip(results, truths, strict=True):
        assert set(result) == set(FIELDS.split())
        if not truth.visible:
            assert [result[name] for name in ("status", "grade", "confidence", "H", "error_px", "drift", "zones")] == [
                "TRACK_LOST",
                "none",
                0,
                *[None] * 4,
            ]
        elif not truth.excused:
            assert error_px(result["H"], truth.pose) < 0.5 and result["H"][2][2] == 1


def test_a_folder_is_read_as_cameras_write_it(tmp_path):
    names = [
        "2026-05-01/img2.JPG",
        "2026-05-01/img10.jpeg",
        "2026-05-02/IMG1.png",
        "2026-05-02/img3.tif",
        "2026-05-02/img4.jpg",
    ]
    for pan, name in enumerate(names):
        write_pictures(tmp_path, [pan], name)
    cut = tmp_path / "2026-05-01/img5.jpg"
    cut.write_bytes((tmp_path / names[0]).read_bytes()[:9000])
    for stray in ("Thumbs.db", "._img1.jpg", "notes.txt"):
        (tmp_path / stray).write_text("stray")
    results = analyze(tmp_path)
    assert [each["file"] for each in results] == [names[0], "2026-05-01/img5.jpg", *names[1:]]
    assert results.pop(1)["reason"] == "damaged_frame"
    assert [round(each["drift"]["x_px"]) for each in results] == [0, 1, 2, 3, 4]


def save_with_exif(path, picture, orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.IFD.Exif] = (
        orientation,
        {ExifTags.Base.DateTimeOriginal: "2026:07:01 14:30:00"},
    )
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(picture[..., ::-1]).save(path, exif=exif, quality=95)


def test_exif_gives_the_time_in_the_sites_zone_and_the_way_up(tmp_path):
    save_with_exif(tmp_path / "in/20200101.jpg", np.rot90(shot()), orientation=6)
    (tmp_path / "site.yaml").write_text("source: {timezone: Europe/Warsaw}")
    (result,) = analyze(tmp_path / "in", "--config", tmp_path / "site.yaml")
    assert (result["time"], result["time_source"], result["size"]) == ("2026-07-01T12:30:00.000Z", "exif", list(SIZE))


def test_a_twenty_megapixel_picture_is_measured_in_its_own_pixels(tmp_path):
    large = cv2.resize(shot(), (6000, 3400), interpolation=cv2.INTER_CUBIC)
    cv2.imwrite(str(tmp_path / "1.jpg"), large[:, :5960])
    cv2.imwrite(str(tmp_path / "2.jpg"), large[:, 10:5970])
    moved = analyze(tmp_path)[1]
    assert moved["size"] == [5960, 3400] and moved["drift"]["x_px"] == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gone", None, "does not exist"),
        ("empty", "folder", "holds no pictures"),
        ("notes.txt", b"words\n" * 900, "not a video"),
        ("zero.mp4", b"", "not a video"),
        ("huge", "large", "past the limit"),
    ],
    ids=["missing", "empty", "text", "zero", "huge"],
)
def test_bad_input_is_one_line_and_spares_the_output(tmp_path, name, content, cause):
    source, output = tmp_path / name, tmp_path / "out.jsonl"
    output.write_text("precious")
    if isinstance(content, bytes):
        source.write_bytes(content)
    elif content:
        source.mkdir()
    if content == "large":
        Image.new("1", (9000, 9000)).save(source / "1.png")
    assert cause in refusal("analyze", source, "--output", output)
    assert output.read_text() == "precious" and not list(tmp_path.glob(".*"))


def test_state_resumes_and_a_named_reference_defines_the_coordinates(tmp_path):
    first, second = write_pictures(tmp_path / "a", [0]), write_pictures(tmp_path / "b", [12])
    (before,) = analyze(first, "--state", tmp_path / "state")
    for options in (["--state", tmp_path / "state"], ["--reference", first / "img1.jpg"]):
        (after,) = analyze(second, *options)
        assert after["reference_id"] == before["reference_id"] and error_px(after["H"], pose(12)) < 0.2
    assert analyze(second)[0]["reference_id"] != before["reference_id"]


def test_zones_move_with_the_frame_and_are_withheld_under_another_reference(tmp_path):
    pictures, config = write_pictures(tmp_path / "in", [0, 10]), tmp_path / "site.yaml"
    config.write_text("zones: {polygons: {'<b>row</b>': [[320, 180], [400, 180], [400, 250]]}}")
    assert analyze(pictures, "--config", config)[1]["zones"]["<b>row</b>"][0] == pytest.approx([310, 180], abs=0.2)
    config.write_text(config.read_text().replace("{polygons", "{reference_id: 012345678901, polygons"))
    assert analyze(pictures, "--config", config)[1]["zones"] is None


def test_a_file_name_stays_text_in_the_csv(tmp_path):
    run("analyze", write_pictures(tmp_path / "in", [0, 3], '=cmd("x"),{}.jpg'), "--output", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").open()))
    assert rows[1]["file"] == '\'=cmd("x"),2.jpg' and float(rows[1]["h02"]) == pytest.approx(3, abs=0.7)


def test_rectified_pictures_keep_name_and_time_and_leave_out_lost_frames(tmp_path):
    for name, picture in {"a.jpg": shot(), "b.jpg": shot(15, 6, 1), "c.jpg": shot(covered=True)}.items():
        save_with_exif(tmp_path / "in" / name, picture)
    run("analyze", tmp_path / "in", "--rectified", tmp_path / "out", "--masks")
    steady, mask = cv2.imread(str(tmp_path / "out/b.jpg")), cv2.imread(str(tmp_path / "out/valid-masks/b.jpg.png"), 0)
    assert cv2.absdiff(steady, shot())[mask > 0].mean() < 6 and not mask[:, :10].any()
    assert (
        Image.open(tmp_path / "out/b.jpg").getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        == "2026:07:01 14:30:00"
    )
    assert not (tmp_path / "out/c.jpg").exists()
    for target in ("in", "in/steady", "out"):
        assert "--rectified" in refusal("analyze", tmp_path / "in", "--rectified", tmp_path / target)


def test_a_rectified_video_leaves_out_lost_frames_or_shows_them_as_lost(tmp_path):
    truths = render("blind", tmp_path / "clip.mp4", 1, SIZE, 20)

    def played(*options):
        run("analyze", tmp_path / "clip.mp4", "--rectified", tmp_path / "steady.mp4", "--border", "crop", *options)
        with av.open(str(tmp_path / "steady.mp4")) as video:
            codec = video.streams.video[0].codec_context
            assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
            return [each.to_ndarray(format="gray") for each in video.decode(video=0)], video.duration / 1e6

    frames, seconds = played("--fps", 2)
    assert 8 <= len(frames) <= sum(truth.visible for truth in truths) and seconds == pytest.approx(len(frames) / 2)
    assert all(np.median(edge) > 30 for frame in frames for edge in (frame[0], frame[-1], frame[:, 0], frame[:, -1]))
    frames = played("--keep-lost")[0]
    assert frames[0].shape[1] > 620
    assert all(frame.mean() < 20 for frame, truth in zip(frames, truths, strict=True) if not truth.visible)
    assert "also an input" in refusal("analyze", tmp_path / "clip.mp4", "--rectified", tmp_path / "clip.mp4")


def test_a_terminal_gets_a_progress_bar_and_a_summary(tmp_path):
    ours, theirs = pty.openpty()
    command = [*FRAMEDRIFT, "analyze", write_pictures(tmp_path / "in", [0, 1]), "-o", tmp_path / "out.jsonl"]
    subprocess.run(command, stderr=theirs, check=True, env=os.environ | {"TERM": "xterm"})
    shown = os.read(ours, 65536).decode()
    assert "Tracking" in shown and "2 frames in" in shown


def test_an_error_takes_the_progress_bar_away_and_gives_the_cursor_back(tmp_path):
    ours, theirs = pty.openpty()
    command = [*FRAMEDRIFT, "analyze", write_pictures(tmp_path / "in", range(9)), "--rectified", tmp_path / "out"]
    full = {"preexec_fn": FullDisk().__enter__, "env": os.environ | {"TERM": "xterm", "PYTHONDONTWRITEBYTECODE": "1"}}
    assert subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, **full).returncode == 1
    after_the_cursor_shows = os.read(ours, 65536).decode().partition("\x1b[?25h")[2]
    assert "File too large" in after_the_cursor_shows and not list((tmp_path / "out").iterdir())


def test_pair_prints_one_object(tmp_path):
    a, b = sorted(write_pictures(tmp_path, [0, 14]).iterdir())
    assert error_px(json.loads(run("pair", a, b).stdout)["H"], pose(14)) < 0.1
    assert (
        json.loads(run("pair", a, b, "--method", "cnn", "--members", 3, "--aggregate", "gmean+mean").stdout)["method"]
        == "cnn"
    )
    assert "ensemble.aggregate should be 'mean'" in refusal("pair", a, b, "--aggregate", "best")
    assert "gone.jpg" in refusal("pair", a, tmp_path / "gone.jpg")


def imported_by(*arguments):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "framedrift", *arguments], capture_output=True, text=True, check=True
    )
    return {line.split("|")[-1].strip() for line in imports.stderr.splitlines()}


@pytest.mark.parametrize("arguments", [["--help"], ["check", "--offline", str(ROOT / "configs/sites/solar-pi.yaml")]])
def test_light_commands_load_no_heavy_library(arguments):
    assert not {"cv2", "onnxruntime", "numpy", "av"} & imported_by(*arguments)


def test_a_folder_loads_no_video_library(tmp_path):
    assert {"cv2", "av"} & imported_by("analyze", write_pictures(tmp_path, [0])) == {"cv2"}


def test_tune_says_when_the_defaults_are_best_and_finds_a_threshold_that_is_not(tmp_path):
    pictures, config = write_pictures(tmp_path / "in", range(9)), tmp_path / "site.yaml"
    assert "the defaults are already best" in run("tune", pictures).stdout
    config.write_text("thresholds: {phase_response: 1}")
    advice = run("tune", pictures, "--config", config).stdout
    assert "before: held 100%, TRACKING 11%" in advice and "after:  held 100%, TRACKING 100%" in advice
    config.write_text(advice)
    assert all(each["status"] == "TRACKING" for each in analyze(pictures, "--config", config))


@pytest.mark.skipif(
    "FRAMEDRIFT_FOOTAGE" not in os.environ, reason="FRAMEDRIFT_FOOTAGE names no folder of still cameras' folders"
)
def test_real_cameras_that_stood_still_are_held():
    score = Score()
    for folder in sorted(Path(os.environ["FRAMEDRIFT_FOOTAGE"]).iterdir()):
        method = Framedrift()
        for frame, truth in drifted(folder, 0):
            score.add(method(frame), truth, frame.view.size)
    assert score.share("held", "due") > 0.9 and score.share("wrong", "frames") < 0.02


def test_any_damage_to_exif_leaves_a_picture_readable_or_damaged(tmp_path):
    save_with_exif(tmp_path / "1.jpg", shot(size=(160, 120)), orientation=6)
    whole, rng, sizes = (tmp_path / "1.jpg").read_bytes(), np.random.default_rng(0), set()
    for place, value in zip(rng.integers(24, 130, 600), rng.integers(256, size=600), strict=True):
        (tmp_path / "1.jpg").write_bytes(whole[:place] + bytes([value]) + whole[place + 1 :])
        with suppress(Unreadable):
            read_header(tmp_path / "1.jpg")
            sizes.add(decode((tmp_path / "1.jpg").read_bytes()).view.size)
    assert sizes == {(160, 120), (120, 160)}


@pytest.mark.parametrize("channels", [0, slice(None)], ids=["grey", "colour"])
def test_rectifying_keeps_sixteen_bits(tmp_path, channels):
    (tmp_path / "in").mkdir()
    for pan in (0, 5):
        cv2.imwrite(str(tmp_path / f"in/{pan}.tif"), shot(pan)[..., channels].astype(np.uint16) * 200)
    run("analyze", tmp_path / "in", "--rectified", tmp_path / "out")
    before, after = (cv2.imread(str(tmp_path / name), cv2.IMREAD_UNCHANGED) for name in ("in/0.tif", "out/5.tif"))
    assert (
        after.dtype == np.uint16
        and cv2.absdiff(before, after[..., :3] if after.ndim == 3 else after)[:, 10:].mean() < 6 * 200
    )


def test_ctrl_c_keeps_the_results_so_far_beside_the_old_ones(tmp_path, clips):
    output = tmp_path / "out.jsonl"
    output.write_text(precious := '{"schema":1,"site":"earlier"}')
    command = [*FRAMEDRIFT, "analyze", repeat(clips(), tmp_path / "long.mp4", 10), "-o", output]
    process = subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))  # even under &
    until(lambda: any(path.stat().st_size for path in tmp_path.glob(".*")))
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130 and output.read_text() == precious
    assert json.loads((tmp_path / "out.partial.jsonl").read_text().splitlines()[0])["seq"] == 0
