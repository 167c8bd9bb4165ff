"""`make test-systemd`: a real `make install` in a new Debian, with systemd as its first process. It needs root."""

import json
import shutil
import signal
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from benchmarks import rig
from benchmarks.rig import ROOT, until

UNIT, SITE_FILE, PASSWORD = "framedrift@one", "/etc/framedrift/one.yaml", "hunter2-on-a-pole"
BORROWED = ("/etc/pip.conf", "/etc/ssl/certs/ca-certificates.crt")
"""So that pip reaches whatever it reaches outside."""


class Box(rig.Part):
    """A container that shares only the network, so that it reaches the test's servers on loopback."""

    def __init__(self, folder):
        super().__init__(folder)
        self.root = folder / "root"
        packages = "--include=systemd,dbus,make,python3,ca-certificates,procps"
        subprocess.run(["debootstrap", "--variant=minbase", packages, "bookworm", self.root], check=True)
        for path in filter(Path.exists, map(Path, BORROWED)):
            shutil.copy(path, self.root / path.relative_to("/"))
        shutil.copytree(ROOT, self.root / "src", ignore=shutil.ignore_patterns(".*"))

    def boot(self):
        options = "--boot", "--register=no", "--keep-unit", "--resolv-conf=copy-host", "--console=passive"
        self._spawn(["systemd-nspawn", "--directory", str(self.root), *options], listens=False)
        until(lambda: self.run("systemctl is-active multi-user.target", check=False) == "active")

    def run(self, command, check=True):
        first = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        if not first:
            raise ProcessLookupError
        inside = ["nsenter", "--all", "--target", first[-1], "env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin"]
        done = subprocess.run([*inside, "sh", "-c", command], capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout.strip()

    def show(self, name):
        return self.run(f"systemctl show {UNIT} --value --property {name}")

    def kill(self):
        if self.process:
            self.process.terminate()  # an orderly shutdown
            self.process.wait(60)


@pytest.fixture
def box(tmp_path):
    with closing(Box(tmp_path)) as made:
        yield made
    shutil.rmtree(made.root)


def test_the_life_of_an_installed_service(box, camera, clips, broker, subscriber):
    box.boot()
    box.run("make -C /src install CAMERA=one")
    site_file = box.root / SITE_FILE[1:]
    site = yaml.safe_load(site_file.read_text()) | {
        "source": {"url": camera.url, "username": "viewer", "password": PASSWORD},
        "mqtt": {"port": broker.port},
        "metrics": {"listen": f"127.0.0.1:{rig.spare_port()}"},
        "web": {"listen": f"127.0.0.1:{rig.spare_port()}"},
    }
    site_file.write_text(yaml.safe_dump(site))
    box.run(f"framedrift check {SITE_FILE}")

    # A dead camera neither blocks readiness nor trips the watchdog.
    camera.kill()
    drop_in, quick = (
        box.root / f"etc/systemd/system/{UNIT}.service.d/a.conf",
        "[Service]\nWatchdogSec=6\nRestartSec=1\n",
    )
    drop_in.parent.mkdir()
    drop_in.write_text(quick)
    box.run(f"systemctl daemon-reload && systemctl enable --now {UNIT}")
    time.sleep(10)
    assert box.show("NRestarts") == "0" and "no_frames" in box.show("StatusText")
    camera.start(clips())
    until(lambda: box.show("StatusText").startswith("TRACKING"))
    assert box.run(f"ps -o user:20= -p {box.show('MainPID')}") == "framedrift"
    assert "Read-only" in box.run(f"nsenter --mount --target {box.show('MainPID')} touch /etc/x 2>&1", check=False)

    box.run(f"framedrift anchor reset {SITE_FILE} && framedrift anchor backup {SITE_FILE} /root/one.db")
    reference_id = json.loads(box.run(f"framedrift anchor list {SITE_FILE} --json"))["reference_id"]

    def tracks_again():
        subscriber.next("result", status="TRACKING", reference_id=reference_id, epoch=2)

    site_file.write_text(yaml.safe_dump(site | {"thresholds": {"coverage": 70}}))
    box.run(f"systemctl reload {UNIT}")
    until(lambda: box.run("journalctl -q FRAMEDRIFT_CAMERA=one FRAMEDRIFT_EVENT=CONFIG_REJECTED"))
    site_file.write_text(yaml.safe_dump(site))
    box.run(f"systemctl reload {UNIT} && framedrift anchor restore {SITE_FILE} /root/one.db")
    tracks_again()

    # A stuck loop does trip it.
    box.run(f"kill -{signal.SIGSTOP.value} {box.show('MainPID')}")
    until(lambda: box.show("NRestarts") == "1")
    tracks_again()

    before = box.show("MainPID")
    box.run("make -C /src install")
    assert box.show("MainPID") not in (before, "0")
    tracks_again()

    box.kill()
    assert subscriber.heard["state"][-1]["reason"] == "stopped" and subscriber.heard["availability"][-1] == "offline"
    box.boot()
    tracks_again()

    # A card that has gone read-only.
    drop_in.write_text(f"{quick}ReadOnlyPaths=/var/lib/framedrift/one\n")
    box.run(f"systemctl daemon-reload && systemctl restart {UNIT}")
    tracks_again()
    until(lambda: "cannot" in box.run(f"journalctl -q _PID={box.show('MainPID')}"))

    assert PASSWORD not in box.run("journalctl --output=export; ps -eww")
    box.run("make -C /src uninstall")
    assert not box.run("pgrep -u framedrift", check=False) and list(box.root.glob("var/lib/framedrift/*/anchors.db"))
