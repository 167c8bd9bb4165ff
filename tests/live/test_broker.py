"""The daemon against a real Mosquitto."""

import json
import shutil
import signal
import subprocess

import jinja2
import pytest

from benchmarks import rig
from benchmarks.rig import until
from framedrift.daemon.config.site import Mqtt
from tests.commands import run


def test_a_broker_that_is_down_at_boot_or_restarts_gets_everything_again(daemon, broker, subscriber):
    broker.stop()
    daemon.start()
    daemon.tracking()
    for _ in range(2):
        assert daemon.metric("mqtt_connected") == 0
        broker.start()
        subscriber.next("state", status="TRACKING")
        until(lambda: daemon.metric("mqtt_connected") and subscriber.heard["availability"][-1] == "online")
        broker.stop()
        until(lambda: daemon.metric("mqtt_connected") == 0)


def test_a_frozen_broker_holds_nothing_up_and_what_it_missed_arrives(daemon, broker, subscriber):
    daemon.configure(history={"interval_s": 1})
    daemon.start()
    subscriber.next("result", status="TRACKING")
    broker.send(signal.SIGSTOP)
    until(lambda: daemon.metric("mqtt_connected") == 0 and daemon.metric("mqtt_dropped_total") > 20)
    broker.send(signal.SIGCONT)
    subscriber.next("history", since=0, status="TRACKING")
    subscriber.next("result", status="TRACKING")


def test_what_an_outage_held_back_arrives_in_order_across_a_power_cut(daemon, broker, subscriber, camera, clips):
    daemon.configure(history={"interval_s": 0.5})
    daemon.start()
    first = subscriber.next("state", status="TRACKING")
    broker.stop()
    camera.start(clips(pan=15))
    until(lambda: daemon.metric("events_total", event="KNOCK"))
    seq = daemon.result()["seq"]
    until(lambda: daemon.result()["seq"] > seq + 20)
    daemon.kill()
    broker.start()
    daemon.start()
    subscriber.next("event", since=0, event="KNOCK")
    until(lambda: any(each["seq"] > seq + 10 for each in subscriber.heard["history"]))
    # QoS 1 may deliver a message twice.
    missed = list({each["seq"]: 0 for each in subscriber.heard["history"] if each["run_id"] == first["run_id"]})
    assert missed == sorted(missed) and len(missed) > 3


@pytest.mark.parametrize("broker_down", [False, True], ids=["broker up", "broker down at boot"])
def test_a_new_sd_card_stays_lost_until_it_is_restored(
    daemon, broker, subscriber, camera, clips, tmp_path, broker_down
):
    daemon.start()
    known = subscriber.next("state", status="TRACKING")["reference_id"]
    run("anchor", "backup", daemon.site_file, tmp_path / "backup.db")
    daemon.kill()
    shutil.rmtree(daemon.state)
    camera.start(clips(pan=15))
    broker.stop() if broker_down else None
    daemon.start()
    if broker_down:
        daemon.tracking()
        broker.start()
    assert subscriber.next("state", reason="reference_mismatch")["reference_id"] == known
    daemon.start()
    assert subscriber.next("state", reason="reference_mismatch")["reference_id"] == known
    assert {each["reference_id"] for each in subscriber.heard["result"] + subscriber.heard["history"] if each["H"]} == {
        known
    }
    run("anchor", "restore", daemon.site_file, tmp_path / "backup.db")
    after = subscriber.next("result", status="TRACKING")
    assert after["reference_id"] == known and round(after["drift"]["x_px"]) == 15


def test_changes_mode_is_quiet_until_the_camera_moves_and_home_assistant_hears_of_it(
    daemon, broker, subscriber, camera, clips
):
    daemon.configure(mqtt={"port": broker.port, "results": "changes", "home_assistant": True})
    daemon.start()
    until(lambda: (daemon.metric("frames_total") or 0) > 40)
    assert len(subscriber.heard["result"]) == 1
    camera.start(clips(pan=15))
    until(lambda: any(each["H"] and each["drift"]["x_px"] > 14 for each in subscriber.heard["result"]))
    subscriber.client.publish("homeassistant/status", "online")
    config = subscriber.next("config", since=1)
    assert config["state_topic"] == "framedrift/farm/one/summary" and config["device"] and config["origin"]
    summary, knock = subscriber.heard["summary"][0], subscriber.next("event", since=0, event="KNOCK")

    def shown(name, message):
        templates = jinja2.Environment()
        templates.filters["to_json"] = json.dumps
        return templates.from_string(config["components"][name]["value_template"]).render(value_json=message)

    assert (shown("verdict", summary), shown("reason", summary)) == ("On its mark", "ok")
    assert json.loads(shown("knock", knock))["event_type"] == "knock" and not shown("knock", {"event": "TRACK_LOST"})
    assert len(subscriber.heard["summary"]) < 4
    assert all(each["platform"] and each["unique_id"] for each in config["components"].values())


def test_passwords_and_verified_tls(daemon, broker, parts, tmp_path):
    for name in ("broker", "stranger"):
        options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            ["openssl", *options.split(), "-keyout", f"{name}.key", "-out", f"{name}.pem"],
            cwd=tmp_path,
            check=True,
            capture_output=True,
        )
    subprocess.run([rig.tool("mosquitto_passwd"), "-c", "-b", tmp_path / "users", "farm", "012345"], check=True)
    broker.start(f"password_file {tmp_path}/users\ncertfile {tmp_path}/broker.pem\nkeyfile {tmp_path}/broker.key")
    right = {"port": broker.port, "username": "farm", "password": "012345", "ca_file": str(tmp_path / "broker.pem")}
    for wrong, finding in (
        ({"ca_file": str(tmp_path / "stranger.pem")}, "is not trusted"),
        ({"password": "543210"}, "refuses the connection"),
    ):
        daemon.configure(mqtt=right | wrong)
        assert finding in run("check", daemon.site_file, status=2).stdout
        daemon.start()
        until(lambda finding=finding: finding in daemon.log)
    daemon.configure(mqtt=right)
    subscriber = parts(rig.Subscriber, Mqtt(**right))
    daemon.start()
    subscriber.next("result", status="TRACKING")
    assert "012345" not in daemon.log and "543210" not in daemon.log
