import re
import shutil
import subprocess
import sys

import pytest

from benchmarks.rig import ROOT
from framedrift.daemon.config.loading import load

UNITS = ROOT / "deploy/systemd"


@pytest.mark.parametrize("drop_in", [None, "gpu.conf", "local-camera.conf"])
def test_the_unit_is_valid_and_its_exposure_is_two_or_less(tmp_path, drop_in):
    unit = tmp_path / "framedrift@one.service"
    text = (
        (UNITS / "framedrift@.service").read_text() + (UNITS / drop_in).read_text()
        if drop_in
        else (UNITS / "framedrift@.service").read_text()
    )
    unit.write_text(
        text.replace("/opt/framedrift/current/bin/framedrift", sys.executable).replace(
            "/bin/kill", shutil.which("true")
        )
    )
    verified = subprocess.run(
        ["systemd-analyze", "verify", "--recursive-errors=no", "--man=no", unit], capture_output=True, text=True
    )
    assert (verified.returncode, verified.stderr) == (0, "")
    rated = subprocess.run(["systemd-analyze", "security", "--offline=true", unit], capture_output=True, text=True)
    assert float(re.search(r"exposure level for \S+: ([\d.]+)", rated.stdout)[1]) <= 2.0


def test_install_repeats_upgrades_and_uninstalls_without_touching_anchors(tmp_path):
    def make(*arguments):
        settings = f"DESTDIR={tmp_path}", f"PYTHON={sys.executable}", "PIP_COMPILE=false"  # compiling is half the time
        subprocess.run(["make", "-s", "-C", ROOT, *settings, *arguments], check=True)

    make("install", "CAMERA=one")
    site_file, anchors = tmp_path / "etc/framedrift/one.yaml", tmp_path / "var/lib/framedrift/anchors.db"
    anchors.write_text("precious")
    site_file.write_text(site_file.read_text() + "# mine\n")
    make("install", "CAMERA=two")
    assert (
        load(site_file).metrics != load(site_file.with_name("two.yaml")).metrics and "# mine" in site_file.read_text()
    )
    assert len(list(tmp_path.glob("opt/framedrift/env-*"))) == 1 and site_file.stat().st_mode & 0o007 == 0
    installed = {path.name for path in (tmp_path / "opt/framedrift/current").glob("lib/*/*/framedrift/**/*")}
    assert {"homography.onnx", "solar-pi.yaml", "page.js", "report.html"} <= installed
    subprocess.run([tmp_path / "usr/local/bin/framedrift", "check", "--offline", site_file], check=True, cwd="/")
    make("uninstall")
    assert anchors.read_text() == "precious" and site_file.exists()
    assert not (tmp_path / "opt/framedrift").exists() and not list(tmp_path.glob("etc/systemd/system/*.service"))
