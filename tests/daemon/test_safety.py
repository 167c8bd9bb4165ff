"""Nothing of the user's is destroyed, and state knows whose it is."""

import json
import resource

import pytest

from framedrift.daemon.sources.jpeg import as_jpeg
from tests.commands import analyze, refusal, run
from tests.support import error_px, shot, write_pictures


@pytest.fixture
def pictures(tmp_path):
    return write_pictures(tmp_path / "in", [0, 3])


@pytest.mark.parametrize(("option", "name"), [("--output", "x.csv"), ("--output", "x.yaml"), ("--rectified", "x.mp4")])
def test_an_output_replaces_only_its_own_kind_unless_forced(tmp_path, pictures, option, name):
    target = tmp_path / name
    target.write_text("precious")
    assert "--force" in refusal("analyze", pictures, option, target) and target.read_text() == "precious"
    run("analyze", pictures, option, target, "--force")
    run("analyze", pictures, option, target)
    assert target.stat().st_size > 500


def test_a_resumed_run_keeps_its_earlier_results(tmp_path, pictures):
    output, state = tmp_path / "out.jsonl", tmp_path / "state"
    for folder in (pictures, pictures, write_pictures(tmp_path / "later", [6], "late.jpg")):
        run("analyze", folder, "--state", state, "--output", output)
    assert [json.loads(line)["file"] for line in output.read_text().splitlines()] == [
        "img1.jpg",
        "img2.jpg",
        "late.jpg",
    ]
    assert "anchors.db" in refusal("anchor", "export", state, state / "anchors.db")


def test_a_full_disk_under_a_video_is_an_error(tmp_path, clips):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    done = run("analyze", clips(), "--rectified", tmp_path / "x.mp4", status=1, preexec_fn=small_disk)
    assert "x.mp4" in done.stderr and not list(tmp_path.iterdir())


def test_export_gives_the_very_bytes_of_the_reference(tmp_path, pictures):
    run("analyze", pictures, "--state", tmp_path / "state")
    run("anchor", "export", tmp_path / "state", tmp_path / "reference.jpg")
    assert (tmp_path / "reference.jpg").read_bytes() == (pictures / "img1.jpg").read_bytes()


def test_a_store_belongs_to_one_camera_until_it_is_renamed(tmp_path, pictures):
    for name in ("north", "south"):
        (tmp_path / f"{name}.yaml").write_text(f"site: farm\ncamera: {name}\nstate_dir: state\nsource: {{url: in}}")
    north, south = tmp_path / "north.yaml", tmp_path / "south.yaml"
    first = analyze(pictures, "--config", north, "--state", tmp_path / "state")[0]["reference_id"]
    assert "belongs to farm/north" in refusal("anchor", "reset", south)
    run("anchor", "rename", south)
    assert json.loads(run("anchor", "list", south, "--json").stdout)["reference_id"] == first
    assert "belongs to farm/south" in refusal("anchor", "reset", north)


def test_a_tie_in_a_state_folder_lets_analyze_go_on(tmp_path, pictures):
    run("analyze", pictures, "--state", tmp_path / "state")
    (later := tmp_path / "later").mkdir()
    (later / "1.jpg").write_bytes(as_jpeg(shot(load=1)))
    points = [f"--point={x},{y}={x + 1},{y - 1}" for x, y in ((30, 30), (610, 30), (610, 330), (30, 330))]
    run("anchor", "tie", tmp_path / "state", "--picture", later / "1.jpg", *points)
    assert error_px(analyze(later, "--state", tmp_path / "state")[0]["H"], [[1, 0, 1], [0, 1, -1], [0, 0, 1]]) < 0.5


def test_a_password_is_hidden_in_an_address_without_a_scheme(tmp_path):
    (tmp_path / "site.yaml").write_text("site: a\ncamera: b\nsource: {url: 'admin:hunter2@127.0.0.1/live'}")
    done = run("check", tmp_path / "site.yaml", "--offline", status=2)
    assert "hunter2" not in done.stdout + done.stderr


def test_selftest_decodes_and_tracks():
    assert run("selftest").stdout.count("ok") == 2
