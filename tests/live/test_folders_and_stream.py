"""A watched folder's results are never lost, and other programs read the rectified stream."""

import signal
import subprocess
import time

import cv2
import pytest
import requests

from benchmarks import rig
from benchmarks.rig import until
from framedrift.daemon.simulator.encoding import encode
from framedrift.daemon.state import history
from tests.commands import run
from tests.support import SIZE, shot, write_pictures


def test_kill_9_and_a_damaged_ledger_lose_no_picture(daemon, tmp_path):
    folder = write_pictures(tmp_path / "uploads", range(20))
    daemon.configure(source={"url": str(folder)}, mqtt=None)
    daemon.start()
    until(lambda: daemon.result().get("seq", 0) > 3)
    daemon.kill()
    daemon.start()
    until(lambda: "img20.jpg" in "".join(history.recorded(daemon.state)))
    daemon.kill()
    assert all(f'"img{number}.jpg"' in "".join(history.recorded(daemon.state)) for number in range(1, 21))
    (daemon.state / "pictures.db").write_bytes(b"rubbish" * 999)
    write_pictures(folder, [3], "new.jpg")
    daemon.start()
    until(lambda: daemon.result().get("file") == "new.jpg")


def test_a_late_upload_is_history_and_no_knock(daemon, subscriber, tmp_path):
    folder = write_pictures(tmp_path / "uploads", [0], "20260501_120000.jpg")
    write_pictures(folder, [0], "20260503_120000.jpg")
    daemon.configure(source={"url": str(folder)})
    daemon.start()
    subscriber.next("result", since=0, file="20260503_120000.jpg")
    write_pictures(folder, [30], "20260502_120000.jpg")
    assert subscriber.next("history", since=0, file="20260502_120000.jpg")["drift"]["x_px"] == pytest.approx(30, abs=1)
    assert daemon.result()["file"] == "20260503_120000.jpg"
    assert "KNOCK" not in [each["event"] for each in subscriber.heard["event"]]


def test_zone_measurements_reach_the_broker_and_prometheus_and_a_reload_keeps_the_track(daemon, subscriber):
    daemon.start()
    daemon.tracking()
    daemon.configure(zones={"polygons": {"plot": [[200, 220], [400, 220], [300, 330]]}, "stats_interval_s": 0.5})
    daemon.send(signal.SIGHUP)
    stats = until(lambda: next((each["zone_stats"] for each in subscriber.heard["result"] if each["zone_stats"]), None))
    assert daemon.metric("zone_gcc_ratio", zone="plot") == pytest.approx(stats["plot"]["gcc"], abs=0.002)
    assert all(each["H"] for each in subscriber.heard["result"])


def test_opencv_and_ffmpeg_read_a_steady_stream_while_another_viewer_stalls(
    daemon, camera, clips, subscriber, tmp_path
):
    daemon.start()
    daemon.tracking()
    camera.start(clips(pan=15))
    until(lambda: (daemon.result().get("drift") or {}).get("x_px", 0) > 14)
    url = f"{daemon.page}/rectified.mjpg"
    with requests.get(url, stream=True, timeout=10):
        capture = cv2.VideoCapture(url)
        read = capture.read()[1]
        capture.release()
        subprocess.run(
            ["ffmpeg", "-v", "error", "-i", url, "-frames:v", "1", tmp_path / "one.png"], check=True, timeout=60
        )
        assert subscriber.next("result", status="TRACKING")
    for picture in (read, cv2.imread(str(tmp_path / "one.png"))):
        assert cv2.absdiff(picture, shot())[10:-10, 25:].mean() < 8 and picture[:, :8].max() < 40


def test_a_live_stream_is_decoded_roughly_and_a_viewer_gets_every_frame_all_the_same(daemon, camera, tmp_path):
    encode((shot() for _ in range(50)), tmp_path / "short.mp4", SIZE, 25)
    camera.start(rig.repeat(tmp_path / "short.mp4", tmp_path / "long.mp4", 60))
    daemon.start()
    until(lambda: (daemon.metric("frames_total", status="TRACKING") or 0) > 170)

    def age_s():
        return float(requests.get(f"{daemon.page}/frame.jpg", timeout=10).headers["X-Framedrift-Age"])

    assert age_s() < 3
    until(lambda: all((time.sleep(0.3), age_s())[1] < 0.5 for _ in range(8)))
    assert "acknowledged" in run("anchor", "acknowledge", daemon.site_file).stdout
