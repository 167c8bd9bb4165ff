"""The daemon against a real RTSP server that misbehaves. Waits are generous: `benchmarks.faults` times them."""

import signal
import subprocess
from datetime import datetime, timezone
from itertools import islice, pairwise
from pathlib import Path

import pytest

from benchmarks import rig
from benchmarks.rig import until
from framedrift.daemon.config.site import Source
from framedrift.daemon.simulator.encoding import encode
from framedrift.daemon.sources.frame import Link
from framedrift.daemon.sources.stream import Stream
from tests.commands import run
from tests.support import SIZE, error_px, pose, shot

PASSWORD = "p#ss w@rd/100%"


def test_results_reach_the_broker_and_a_clean_stop_says_so(daemon, subscriber):
    daemon.start()
    first = subscriber.next("result", status="TRACKING")
    later = subscriber.next("result", seq=first["seq"] + 10)
    assert error_px(later["H"], pose()) < 0.2 and later["time_source"] in ("arrival", "camera")
    assert datetime.fromisoformat(subscriber.next("state")["valid_until"].replace("Z", "+00:00")) > datetime.now(
        timezone.utc
    )
    daemon.send(signal.SIGTERM)
    assert daemon.process.wait(20) == 0
    until(lambda: subscriber.heard["availability"] == ["online", "offline"])
    assert subscriber.heard["state"][-1]["reason"] == "stopped"
    assert len(daemon.log.splitlines()) < 10


@pytest.mark.parametrize(
    ("codec", "transport", "options"),
    [("libx264", "udp", ["--basic"]), ("libx265", "tcp", ["--codec", "h265"])],
    ids=["h264-udp-basic", "h265-tcp-digest"],
)
def test_codecs_transports_and_logins(daemon, camera, clips, codec, transport, options):
    camera.start(clips(codec=codec), "--password", PASSWORD, *options)
    daemon.configure(source={"url": camera.url, "transport": transport, "username": "viewer", "password": PASSWORD})
    daemon.start()
    assert daemon.tracking()["size"] == list(SIZE)


def test_keyframes_that_arrive_in_slices_still_let_the_loop_filter_be_left_out(camera, tmp_path):
    encode((shot() for _ in range(30)), tmp_path / "short.mp4", SIZE, 15)
    camera.start(rig.repeat(tmp_path / "short.mp4", tmp_path / "long.mp4", 30))
    frames = islice(Stream(Source(url=camera.url)).frames(Link(exact=lambda: False)), 300)
    assert any(not later.intact and first.keyframe for first, later in pairwise(frames))


def test_a_daemon_on_video_loads_no_library_that_it_does_not_need(daemon):
    daemon.start()
    daemon.tracking()
    loaded = Path(f"/proc/{daemon.process.pid}/maps").read_text()
    assert "cv2" in loaded and "onnxruntime" not in loaded and "/PIL/" not in loaded


def test_after_kill_9_the_drift_meanwhile_is_reported(daemon, camera, clips, subscriber):
    daemon.start()
    before = subscriber.next("result", status="TRACKING")
    daemon.kill()
    until(lambda: subscriber.heard["availability"][-1] == "offline")
    camera.start(clips(pan=15))
    daemon.start()
    after = daemon.tracking()
    assert after["reference_id"] == before["reference_id"] and after["run_id"] != before["run_id"]
    assert error_px(after["H"], pose(15)) < 0.3


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_a_camera_that_stops_is_no_frames_until_it_is_back(daemon, camera, clips, subscriber, fault):
    daemon.start()
    before = subscriber.next("state", status="TRACKING")
    camera.send(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
    assert subscriber.next("state", reason="no_frames")["H"] is None
    assert (daemon.metric("source_up"), daemon.metric("drift_pixels"), daemon.metric("track_lost")) == (0, None, 1)
    camera.start(clips(size=(1280, 720))) if fault == "killed" else camera.send(signal.SIGCONT)
    after = subscriber.next("state", status="TRACKING")
    assert after["reference_id"] == before["reference_id"] and after["drift"]["max_px"] < 0.5
    assert after["size"] == ([1280, 720] if fault == "killed" else list(SIZE))
    subscriber.next("event", since=0, event="TRACK_REGAINED")
    names = [each["event"] for each in subscriber.heard["event"] if each["event"] != "ANCHOR_CHANGED"]
    assert names == ["CAMERA_OFFLINE", "TRACK_LOST", "CAMERA_ONLINE", "TRACK_REGAINED"]


def test_lost_packets_give_no_wrong_answer(daemon, camera, clips, subscriber):
    camera.start(clips(), "--loss", "0.15")
    daemon.start()
    until(lambda: sum(bool(each["H"]) for each in subscriber.heard["result"]) > 40)
    assert max(each["drift"]["max_px"] for each in subscriber.heard["result"] if each["H"]) < 1


def test_a_refused_password_is_retried_slowly_shown_nowhere_and_mended_by_a_reload(daemon, camera, clips, subscriber):
    camera.start(clips(), "--password", PASSWORD)
    wrong = camera.url.replace("//", "//viewer:hunter2@") + "?token=sesame9"
    daemon.configure(source={"url": wrong})
    daemon.start()
    subscriber.next("state", reason="no_frames")
    checked = run("check", daemon.site_file, status=2)
    everything = [daemon.log, daemon.scrape(), daemon.result(), subscriber.heard, checked.stdout, checked.stderr]
    everything.append(Path(f"/proc/{daemon.process.pid}/cmdline").read_text())
    assert "refused the username or password" in daemon.log and "refused the username" in checked.stdout
    assert "hunter2" not in str(everything) and "sesame9" not in str(everything)
    daemon.configure(source={"url": camera.url, "username": "viewer", "password": PASSWORD})
    daemon.send(signal.SIGHUP)
    assert daemon.tracking()


def test_keyframes_only_and_a_hardware_decoder_that_is_not_there(daemon, camera, parts, subscriber, tmp_path):
    encode((shot() for _ in range(20)), tmp_path / "gop.mp4", SIZE, 10)
    camera.start(rig.repeat(tmp_path / "gop.mp4", tmp_path / "long.mp4", 30))
    daemon.configure(source={"url": camera.url, "decode": "keyframes", "decoder": "no_such_decoder"})
    daemon.start()
    until(lambda: len(subscriber.heard["result"]) >= 3)
    stamps = [each["pts"] for each in subscriber.heard["result"]]
    assert stamps[-1] - stamps[-2] == pytest.approx(2, abs=0.1)
    assert daemon.metric("keyframes_only") == 1 and "decoding in software" in daemon.log
    assert not any(each["reason"] for each in subscriber.heard["state"])


def test_the_wall_clock_stepping_by_a_year_fires_no_timer(daemon, subscriber, tmp_path):
    (library,) = subprocess.check_output(["find", "/usr/lib", "-name", "libfaketimeMT.so.1"], text=True).split()
    offset = tmp_path / "offset"
    offset.write_text("+0")
    daemon.start(
        LD_PRELOAD=library,
        FAKETIME_TIMESTAMP_FILE=str(offset),
        FAKETIME_CACHE_DURATION="1",
        FAKETIME_DONT_FAKE_MONOTONIC="1",
    )
    before = subscriber.next("result", status="TRACKING")
    offset.write_text("+1y")
    until(lambda: any(each["valid_until"][:4] > before["time"][:4] for each in subscriber.heard["state"]))
    assert subscriber.next("result", status="TRACKING")["reference_id"] == before["reference_id"]
    assert [each["event"] for each in subscriber.heard["event"]] == ["ANCHOR_CHANGED"]


def test_check_tries_each_part_and_prices_the_traffic(daemon, broker):
    assert "MB a month" in run("check", daemon.site_file).stdout and not daemon.state.exists()
    broker.kill()
    assert "FAIL  broker: cannot reach" in run("check", daemon.site_file, status=2).stdout
