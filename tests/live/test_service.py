"""Reloads, operators' actions, systemd's protocol, and the sources that give pictures."""

import base64
import json
import os
import re
import signal
import socket
import threading
import time
import weakref
from contextlib import closing

import cv2
import pytest
import requests

from benchmarks import rig
from benchmarks.rig import spare_port, until
from framedrift.daemon.config.site import Source
from framedrift.daemon.outputs.serving import Reply, Server
from framedrift.daemon.simulator.encoding import encode
from framedrift.daemon.sources import feed
from framedrift.daemon.sources.frame import Frame, Refused, SourceError
from framedrift.daemon.sources.jpeg import as_jpeg
from framedrift.daemon.state import history
from tests.commands import refusal, run
from tests.support import SIZE, error_px, pose, shot, write_pictures


def test_a_reload_applies_thresholds_and_a_bad_file_changes_nothing(daemon, subscriber):
    daemon.start()
    before = subscriber.next("result", status="TRACKING")
    daemon.configure(thresholds={"phase_response": 1})
    daemon.send(signal.SIGHUP)
    assert subscriber.next("result", status="DEGRADED")["reference_id"] == before["reference_id"]
    daemon.configure(thresholds={"coverage": 70})
    daemon.send(signal.SIGHUP)
    assert "write 0.7" in subscriber.next("event", since=0, event="CONFIG_REJECTED")["detail"]["error"]
    assert daemon.metric("config_reload_success") == 0 and "the old settings stay" in daemon.log
    assert daemon.metric("signal_threshold_ratio", signal="phase_response") == 1
    assert all(each["H"] for each in subscriber.heard["result"])


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_every_anchor_action(daemon, camera, clips, subscriber, tmp_path, running):
    def act(action, *arguments):
        if not running:
            daemon.kill()
        said = run("anchor", action, daemon.site_file, *arguments).stdout
        if not running:
            daemon.start()
        return said

    daemon.start()
    first = subscriber.next("state", status="TRACKING")["reference_id"]
    assert json.loads(act("list", "--json"))["anchors"][0]["reason"] == "first_frame"
    act("export", tmp_path / "reference.png")
    assert cv2.absdiff(cv2.imread(str(tmp_path / "reference.png")), shot()).mean() < 8
    camera.start(clips(pan=25))
    subscriber.next("event", since=0, event="DRIFT_LIMIT")
    act("acknowledge")
    until(
        lambda: (
            daemon.tracking() and daemon.metric("unacknowledged_drift_pixels") < 1 < 24 < daemon.metric("drift_pixels")
        )
    )
    act("reset")
    reset = subscriber.next("event", since=0, event="REFERENCE_RESET")
    assert reset["detail"]["previous_reference_id"] == first and error_px(reset["detail"]["H"], pose(-25)) < 0.5
    assert subscriber.next("result", epoch=2, status="TRACKING")["drift"]["max_px"] < 0.5
    act("revert")
    assert subscriber.next("result", epoch=1, status="TRACKING")["reference_id"] == first
    assert "no earlier epoch" in refusal("anchor", "revert", daemon.site_file)


def test_a_replaced_camera_is_tied_by_four_points(daemon, camera, subscriber, tmp_path):
    daemon.start()
    first = subscriber.next("result", status="TRACKING")
    encode((shot(load=1) for _ in range(10)), tmp_path / "other.mp4", SIZE, 10)
    camera.start(rig.repeat(tmp_path / "other.mp4", tmp_path / "long.mp4", 120))
    subscriber.next("result", reason="no_match")
    points = [f"--point={x},{y}={x + 2},{y}" for x, y in ((30, 30), (610, 30), (610, 330), (30, 330))]
    assert "in a line" in refusal(
        "anchor", "tie", daemon.site_file, *[f"--point={n},{n}={n},{n}" for n in (10, 90, 200, 300)]
    )
    run("anchor", "tie", daemon.site_file, *points)
    tied = daemon.tracking()
    assert tied["reference_id"] == first["reference_id"]
    assert error_px(tied["H"], [[1, 0, 2], [0, 1, 0], [0, 0, 1]]) < 0.5


def test_two_instances_on_one_folder_or_port_are_refused(daemon, parts):
    daemon.start()
    second = parts(rig.Daemon)
    second.configure(**daemon.site)
    assert "another framedrift is using" in refusal("run", second.site_file)
    second.configure(state_dir=str(second.state))
    assert "a metrics.listen of its own" in refusal("run", second.site_file)
    daemon.tracking()
    assert "belongs to a daemon" in refusal(
        "analyze", write_pictures(second.folder / "in", [0]), "--state", daemon.state
    )


def test_systemd_hears_readiness_status_reloads_and_a_watchdog_that_only_the_loop_feeds(daemon, camera, broker):
    camera.kill()
    broker.kill()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0framedrift-{daemon.port}")
        systemd.settimeout(30)

        def hear(text):
            return next(message for message in iter(lambda: systemd.recv(999).decode(), "") if text in message)

        daemon.start(NOTIFY_SOCKET=f"@framedrift-{daemon.port}", WATCHDOG_USEC="1000000")
        hear("READY=1")
        assert "WATCHDOG=1" in hear("STATUS=TRACK_LOST (no_frames)")
        daemon.site_file.unlink()
        os.mkfifo(daemon.site_file)  # reading it blocks the loop, while the other threads live on
        daemon.send(signal.SIGHUP)
        assert "MONOTONIC_USEC=" in hear("RELOADING=1")
        systemd.settimeout(2)
        with pytest.raises(TimeoutError):
            hear("WATCHDOG=1")
        assert daemon.metric("source_up") == 0
        systemd.settimeout(30)
        daemon.site_file.write_text(json.dumps(daemon.site))
        hear("READY=1")
        daemon.send(signal.SIGTERM)
        hear("STOPPING=1")


def test_a_watched_folder_gives_every_file_once_across_restarts(daemon, subscriber, tmp_path):
    folder = write_pictures(tmp_path / "uploads", [0])
    daemon.configure(source={"url": str(folder), "interval_s": 1})
    daemon.start()
    subscriber.next("state", reason="no_frames")
    whole = as_jpeg(shot(5))
    (folder / "img2.jpg").write_bytes(whole[:8000])
    write_pictures(folder, range(6), "later/burst{}.jpg")
    subscriber.next("state", reason="no_frames")
    (folder / "img2.jpg").write_bytes(whole)
    subscriber.next("result", since=0, file="later/burst6.jpg")
    daemon.send(signal.SIGTERM)
    daemon.process.wait(20)
    write_pictures(folder, [7], "later/last.jpg")
    daemon.start()
    subscriber.next("result", since=0, file="later/last.jpg")
    results = subscriber.heard["result"]
    assert sorted(each["file"] for each in results) == [
        "img1.jpg",
        "img2.jpg",
        *(f"later/burst{n}.jpg" for n in range(1, 7)),
        "later/last.jpg",
    ]
    assert all(each["H"] for each in results)


def test_snapshots_by_http_and_rectified_pictures_within_their_cap(daemon, subscriber, tmp_path):
    port, pans = rig.spare_port(), [0]

    def respond(path, headers):
        if headers.get("Authorization") != f"Basic {base64.b64encode(b'viewer:s#cret').decode()}":
            return Reply(b"", status=401, headers={"WWW-Authenticate": "Basic"})
        return Reply(as_jpeg(shot(pans[-1])), "image/jpeg")

    steady = tmp_path / "steady"
    write_pictures(steady, [0], "mine.jpg")
    with closing(Server(f"127.0.0.1:{port}", "camera", respond)):
        source = {"url": f"http://viewer:s#cret@127.0.0.1:{port}/snap", "interval_s": 0.2}
        daemon.configure(source=source, rectified={"folder": str(steady), "interval_s": 0.1, "max_megabytes": 0.4})
        daemon.start()
        seq = daemon.tracking()["seq"]
        pans.append(9)
        assert error_px(subscriber.next("result", since=0, seq=seq + 15)["H"], pose(9)) < 0.2
    assert subscriber.next("state", reason="no_frames")
    assert requests.get(f"{daemon.page}/rectified.jpg", timeout=10).status_code == 503
    saved = list(steady.glob("rectified_*"))
    assert (
        1 < len(saved) < 10 and sum(path.stat().st_size for path in saved) <= 400_000 and (steady / "mine.jpg").exists()
    )
    assert cv2.absdiff(cv2.imread(str(saved[0])), shot())[:, 20:].mean() < 6


def test_the_demo_tells_its_story_in_a_pipe():
    said = run("demo", "--seconds", 17).stdout
    assert "http://127.0.0.1:" in said and "\x1b" not in said
    assert all(words in said for words in ("TRACKING", "event KNOCK", "TRACK_LOST obscured"))
    true_errors_px = [float(figure) for figure in re.findall(r"([\d.]+) px  the pole creeps", said)]
    assert true_errors_px and max(true_errors_px) < 0.2


class Scripted:
    """A source whose every connection is one call of `script`."""

    keeps_every_frame, patience_s = False, 0.05

    def __init__(self, script):
        self.script, self.connections = script, 0

    def frames(self, link):
        self.connections += 1
        yield from self.script(self.connections, link)


def test_a_slow_reader_gets_the_newest_frame_and_the_drops_are_counted():
    def burst(_, link):
        yield from (Frame(None, index) for index in range(50))
        link.stop.wait()

    with closing(feed.Feed(Scripted(burst), Source(url="."))) as frames:
        until(lambda: frames.dropped["behind"] == 49)
        assert frames.take(1).clock_s == 49


def test_a_decoder_waits_out_one_slow_frame_but_not_a_reader_that_stays_slow(monkeypatch):
    monkeypatch.setattr(feed, "_MOST_WAIT_S", 4)

    def burst(_, link):
        for index in range(50):
            link.make_room()
            yield Frame(None, index)
        link.stop.wait()

    with closing(feed.Feed(Scripted(burst), Source(url="."))) as frames:
        time.sleep(0.5)
        assert frames.take(1).clock_s == 0
        until(lambda: frames.dropped["behind"] == 48)
        assert frames.take(1).clock_s == 49


def test_a_read_that_hangs_for_good_is_abandoned(monkeypatch):
    monkeypatch.setattr(feed, "_STUCK_S", 0.1)
    never = threading.Event()

    def hang_once(connection, link):
        (never if connection == 1 else link.stop).wait(30 if connection == 1 else 0.01)
        yield Frame(None, connection)

    with closing(feed.Feed(Scripted(hang_once), Source(url="."))) as frames:
        assert until(lambda: frames.take(0.05)).clock_s > 1
    never.set()


def test_what_a_failed_connection_held_is_freed():
    decoders = weakref.WeakSet()

    def read():
        decoders.add(decoder := threading.Event())
        yield Frame(None, 0)
        raise TimeoutError(decoder.is_set())

    def stall(*_):
        try:
            yield from read()
        except TimeoutError:
            raise SourceError("the camera stalled") from None

    with closing(feed.Feed(Scripted(stall), Source(url="."))) as frames:
        assert until(lambda: frames.failure) == "the camera stalled" and not decoders


def test_a_refused_password_is_not_tried_again_soon():
    def refuse(*_):
        raise Refused

    with closing(feed.Feed(Scripted(refuse), Source(url="."))) as frames:
        assert frames.take(2) is None and frames.source.connections == 1


def test_an_onnxruntime_that_kills_python_costs_only_the_network(daemon, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import signal\nsignal.raise_signal(signal.SIGILL)\n")
    daemon.start(PYTHONPATH=str(tmp_path))
    assert daemon.tracking() and daemon.metric("model_info", provider="none") == 1
    assert "onnxruntime crashes on this box (Illegal instruction); going on without the network" in daemon.log


def test_after_an_outage_that_a_reload_ends_the_history_goes_on_at_once(daemon, camera, subscriber):
    daemon.configure(source={"url": f"rtsp://127.0.0.1:{spare_port()}/", "timeout_s": 0.5}, history={"interval_s": 0.2})
    daemon.start()
    subscriber.next("event", event="TRACK_LOST")
    time.sleep(8)
    daemon.configure(source={"url": camera.url})
    daemon.send(signal.SIGHUP)
    subscriber.next("result", seq=10)
    daemon.send(signal.SIGTERM)
    daemon.process.wait(20)
    kept = [json.loads(text) for text in history.recorded(daemon.state)]
    assert min(each["seq"] for each in kept if each.get("H")) < 10
