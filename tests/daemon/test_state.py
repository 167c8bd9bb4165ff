import json
import os
import shutil
import signal
import sqlite3
import time
from contextlib import closing, nullcontext
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.sources.pictures import read_picture
from framedrift.daemon.state import history
from framedrift.daemon.state.store import FILES, Store
from framedrift.daemon.system.errors import UserError
from tests.support import FullDisk, adopt, error_px, frame, pipeline, pose

FIXTURE = Path(__file__).parent.parent / "fixtures/store-v1"


@pytest.fixture
def stored(tmp_path):
    """The id of a reference in `tmp_path`."""
    return pipeline(tmp_path).process(frame(0)).fields["reference_id"]


def test_drift_while_the_daemon_was_off_is_reported(tmp_path, stored):
    fields = pipeline(tmp_path).process(frame(0, 30, 10, 2)).fields
    assert fields["reference_id"] == stored and error_px(fields["H"], pose(30, 10, 2)) < 0.3


def test_a_smeared_first_frame_is_not_the_reference(tmp_path):
    running = pipeline(tmp_path)
    assert (
        running.process(Frame(frame(0).view, 0, intact=False)).fields["reason"] == "no_anchor"
        and running.camera.epoch is None
    )


def test_kill_9_at_200_random_moments_never_loses_the_reference(tmp_path, stored):
    rng, view = np.random.default_rng(0), frame(0, size=(320, 180)).view
    window_s, next_ids = 0.03, [0]
    for share in rng.uniform(0, 1, 200):
        camera = pipeline(tmp_path).camera
        assert camera.epoch.reference_id == stored
        next_ids.append(camera.epoch.map.next_id)
        # The window follows the machine's speed, so that about half of the kills come before a save has landed.
        window_s *= 1.1 if next_ids[-1] == next_ids[-2] else 1 / 1.1
        heard, said = os.pipe()
        if (child := os.fork()) == 0:
            try:
                for _ in count():
                    adopt(camera.tracker, view, np.eye(3), 0.01)
                    os.write(said, b".")
                    camera.save()
            finally:
                os._exit(1)
        os.close(said)
        os.read(heard, 1)  # the first save is about to begin, however busy the machine is
        time.sleep(share * window_s)
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        os.close(heard)
    assert pipeline(tmp_path).camera.epoch.reference_id == stored and not list(tmp_path.glob("*damaged*"))
    assert next_ids == sorted(next_ids) and 20 < len(set(next_ids)) < 180


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:50_000]),
    "flipped": flip_a_byte,
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", [*DAMAGE.values(), Path.unlink], ids=[*DAMAGE, "gone"])
def test_either_copy_is_rebuilt_from_the_other(tmp_path, stored, damage, name):
    for each in (name, *set(FILES) - {name}):
        damage(tmp_path / each)
        assert pipeline(tmp_path).camera.epoch.reference_id == stored


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_two_damaged_copies_are_refused_and_left_alone(tmp_path, stored, damage):
    for name in FILES:
        damage(tmp_path / name)
    before = [(tmp_path / name).read_bytes() for name in FILES]
    with pytest.raises(UserError, match="anchor restore"):
        pipeline(tmp_path)
    assert before == [(tmp_path / name).read_bytes() for name in FILES]


def test_a_newer_format_is_refused(tmp_path, stored):
    with closing(sqlite3.connect(tmp_path / FILES[0])) as file:
        file.execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="newer framedrift"):
        Store(tmp_path)


def test_on_a_full_disk_tracking_goes_on_and_the_store_catches_up(tmp_path, stored):
    running, moved = pipeline(tmp_path), frame(0, 60)
    with FullDisk():
        result = running.process(moved)
    assert result.estimate.changes and result.estimate.reason is None and not running.camera.store.healthy
    assert pipeline(tmp_path).camera.epoch.reference_id == stored
    running.process(frame(100, 60))
    assert running.camera.store.healthy and len(pipeline(tmp_path).camera.epoch.map.anchors) == 2


def test_a_reference_that_cannot_be_stored_is_not_published(tmp_path):
    running, first = pipeline(tmp_path), frame(0)
    with FullDisk():
        result = running.process(first)
    assert result.fields["reason"] == "no_anchor"
    assert running.process(frame(20)).fields["reference_id"] == pipeline(tmp_path).camera.epoch.reference_id


def test_a_version_1_store_opens_whole(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    expected, running = json.loads((FIXTURE / "expected.json").read_text()), pipeline(tmp_path)
    camera = running.camera
    assert (camera.epoch.number, camera.epoch.reference_id, camera.epoch.listing()) == (
        2,
        expected["reference_id"],
        expected["anchors"],
    )
    assert camera.store.load(1).reference_id == expected["earlier_id"]
    assert error_px(running.process(read_picture(FIXTURE / "later.jpg")).fields["H"], expected["H"], (320, 180)) < 0.3
    assert [entry.kind for entry in history.History(tmp_path).waiting] == ["result", "event"]


def test_a_version_2_store_opens_whole_with_its_lens_owner_and_carried_zone(tmp_path):
    shutil.copytree(FIXTURE.with_name("store-v2"), tmp_path, dirs_exist_ok=True)
    expected = json.loads((tmp_path / "expected.json").read_text())
    running = pipeline(tmp_path, zones={"points": {"post": [160, 90]}})
    epoch, fields = running.camera.epoch, running.process(read_picture(tmp_path / "later.jpg")).fields
    assert (epoch.reference_id, str(epoch.owner), epoch.listing()) == (expected["id"], "farm/one", expected["anchors"])
    assert epoch.map.lens.lens.k1 == pytest.approx(expected["k1"])
    assert fields["zones"]["post"][0] == pytest.approx(expected["post"], abs=0.3)


def test_the_history_is_bounded_keeps_every_event_and_owes_in_order(tmp_path):
    record = history.History(tmp_path)
    for index in range(100_000):
        event = index % 1000 == 0
        record.add("event" if event else "result", f"{index}{'e' * event}", owed=index > 50_000, routine=not event)
        if index % 5000 == 4999:
            record.flush(force=True)
    record.delivered(95_000)
    record.flush(force=True)
    kept = list(history.recorded(tmp_path))
    assert len(kept) < 15_000 and sum(text.endswith("e") for text in kept) == 100
    assert [entry.id for entry in history.History(tmp_path).waiting] == list(range(95_001, 100_001))


@pytest.mark.parametrize("length", [900, 1100, 1400, 2100, 3500])
def test_the_history_takes_little_more_room_than_its_results(tmp_path, length):
    record = history.History(tmp_path)
    for _ in range(500):
        record.add("result", "x" * length, owed=False, routine=True)
    record.flush(force=True)
    assert (tmp_path / history.FILE).stat().st_size < 1.25 * 500 * length


def test_what_is_owed_outlasts_power_cuts_in_order_even_if_one_tears_a_write(tmp_path):
    record, sent = history.History(tmp_path), []
    for step, kind in enumerate(["result", "result", "event", "result", "result", "result"]):
        record.add(kind, f'{{"step": {step}}}', owed=True, routine=kind == "result")
        record.flush()
        sent.append(f'{{"step": {step}}}')
        with (tmp_path / history.TAIL).open("ab") as tail:
            tail.write(b'\n[99, "res\0\0')
        record = history.History(tmp_path)
        assert [entry.payload for entry in record.waiting] == sent
    record.delivered(record.waiting[-1].id)
    record.flush()
    assert list(history.recorded(tmp_path)) == sent and not history.History(tmp_path).waiting


@given(st.lists(st.sampled_from(["routine", "owed", "event", "deliver", "commit", "cut"]), max_size=25))
def test_after_any_power_cut_the_history_owes_just_what_it_owed(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("history")
    record, owed = history.History(folder), []
    for index, step in enumerate([*steps, "cut"]):
        if step == "cut":
            record = history.History(folder)
            assert [entry.payload for entry in record.waiting] == owed
        elif step == "deliver" and owed:
            record.delivered(record.waiting[-1].id)
            owed = []
        elif step in ("routine", "owed", "event"):
            record.add("event" if step == "event" else "result", str(index), step != "routine", step != "event")
            owed += [str(index)] * (step != "routine")
        record.flush(force=step == "commit")
    kept = list(map(int, history.recorded(folder)))
    assert kept == sorted(set(kept)) and {index for index, step in enumerate(steps) if step == "event"} <= set(kept)


def test_a_damaged_history_costs_only_the_history(tmp_path):
    (tmp_path / history.FILE).write_bytes(b"rubbish" * 1000)
    record = history.History(tmp_path)
    record.add("event", "new", owed=True)
    record.flush(force=True)
    assert list(history.recorded(tmp_path)) == ["new"]


def owed(folder):
    return [entry.payload for entry in history.History(folder).waiting]


def test_a_restart_on_a_full_disk_still_owes_everything(tmp_path):
    record = history.History(tmp_path)
    for payload in ("committed", "appended"):
        record.add("event", payload, owed=True)
        record.flush(force=payload == "committed")
    with FullDisk():
        record = history.History(tmp_path)
        record.add("event", "meanwhile", owed=True)
        record.flush(force=True)
    record.add("result", "routine", owed=False, routine=True)
    record.flush()
    assert owed(tmp_path) == ["committed", "appended", "meanwhile"]
    record.flush(force=True)
    assert owed(tmp_path) == ["committed", "appended", "meanwhile"]


@pytest.mark.parametrize("full", [FullDisk, nullcontext])
def test_a_history_damaged_while_it_runs_is_begun_again_with_what_is_owed(tmp_path, full):
    record = history.History(tmp_path)
    record.add("event", "knock", owed=True)
    record.flush(force=True)
    (tmp_path / history.FILE).write_bytes(b"rubbish" * 1000)
    with full():
        record.add("event", "later", owed=True)
        record.flush(force=True)
        history.History(tmp_path)
    record.flush(force=True)
    assert owed(tmp_path) == ["knock", "later"]


def test_a_version_1_tail_opens_whole(tmp_path):
    (tmp_path / history.TAIL).write_text('\n[1, "event", false, true, "a"]\n[2, "result", true, true, "b"]\n1')
    assert owed(tmp_path) == ["b"] and list(history.recorded(tmp_path)) == ["a", "b"]


def test_a_long_outage_gives_up_routine_results_before_events(tmp_path):
    record = history.History(tmp_path)
    record.add("event", "knock", owed=True)
    for _ in range(history.MAX_WAITING + 5):
        record.add("result", "", owed=True, routine=True)
    assert len(record.waiting) == history.MAX_WAITING and record.waiting[0].payload == "knock"
