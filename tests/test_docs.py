"""The examples in the docs, run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import framedrift
from benchmarks.rig import ROOT
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from tests.support import SIZE, write_pictures


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def shell(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, check=True, timeout=120)


@pytest.fixture
def card(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day in range(1, 9):
        write_pictures(tmp_path / "pictures", [2 * day], f"2026-05-0{day}_120000.jpg")
    write_pictures(tmp_path, [0], "first.jpg")
    return write_pictures(tmp_path, [7], "later.jpg")


@pytest.mark.parametrize("example", blocks("docs/python.md", "python") + blocks("README.md", "python"), ids=range(4))
def test_python_examples(card, example, capsys):
    exec(example, {})
    assert re.search(r"\d\.\d", capsys.readouterr().out)


def test_from_a_memory_card_to_a_plot_and_a_time_lapse(card):
    (card / "plots.yaml").write_text(blocks("docs/measuring.md", "yaml")[0])
    shell("".join(blocks("docs/measuring.md", "sh")[:2]), card)
    assert all(
        words in (card / "report.html").read_text() for words in ("of plot-c", "3-day 90th percentile", "fixed pixels")
    )
    assert (card / "stats.csv").read_text().count("TRUE") == 8 and (card / "season.mp4").stat().st_size


def test_from_a_live_camera_to_a_detector(daemon, tmp_path):
    daemon.start()
    shell(blocks("docs/measuring.md", "sh")[2].replace("http://127.0.0.1:9743", daemon.page), tmp_path)
    assert (tmp_path / "steady.jpg").stat().st_size > 5000


def test_the_warps_formula_gives_what_the_api_does(tmp_path):
    camera, names = SimulatedCamera(SIZE, 1, wide_deg=110), {}
    for step in range(6):
        cv2.imwrite(str(tmp_path / f"{step}.png"), camera.shoot(Conditions(camera.turn(6 * step, 2 * step))))
    result = list(framedrift.analyze(tmp_path))[-1]
    exec(next(each for each in blocks("docs/consuming.md", "python") if "def to_reference" in each), names)
    expected = framedrift.Warp.from_result(result).to_reference([[20, 330]])[0]
    assert np.array(names["to_reference"](result["warp"], 20, 330)) == pytest.approx(expected, abs=0.01)
