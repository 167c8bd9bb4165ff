import shutil

import pytest

from framedrift.daemon import actions
from framedrift.daemon.state.control import Request
from framedrift.daemon.state.store import FILES, Store
from framedrift.daemon.system.errors import UserError
from tests.support import FullDisk, frame, pipeline


@pytest.fixture
def running(tmp_path):
    made = pipeline(tmp_path)
    made.process(frame(0))
    return made


def act(running, action, pan=0, pairs=()):
    return actions.Operator(running, lambda: frame(0, pan)).perform(Request(action=action, owner=None, pairs=pairs))


def test_revert_returns_to_the_epoch_that_was_reset_from(running):
    for action, number in (("reset", 2), ("revert", 1), ("reset", 3), ("revert", 1)):
        act(running, action, pan=number)
        assert running.camera.epoch.number == number


def test_no_result_under_the_old_reference_outlives_a_reset(running):
    act(running, "reset", pan=9)
    latest = running.latest.fields
    assert (latest["epoch"], latest["seq"], round(latest["drift"]["x_px"])) == (2, 0, -9)


def test_acknowledging_a_large_drift_adds_no_anchor(running):
    act(running, "acknowledge", pan=60)
    assert len(running.camera.epoch.listing()) == 1


def test_an_action_that_cannot_be_stored_changes_nothing(running):
    pairs = [[x, y, x + 5, y] for x, y in ((30, 30), (600, 30), (600, 330), (30, 330))]
    with FullDisk(), pytest.raises(UserError, match="cannot write"):
        act(running, "tie", pan=5, pairs=pairs)
    assert len(running.camera.tracker.map.anchors) == 1


def test_a_restore_keeps_what_it_replaces_and_refuses_rubbish(running, tmp_path):
    first, staged = running.camera.epoch.reference_id, tmp_path / actions.STAGED_BACKUP
    shutil.copy(tmp_path / FILES[0], staged)
    act(running, "reset", pan=9)
    act(running, "restore")
    assert Store(tmp_path).load().reference_id == first and (tmp_path / "anchors.replaced-1.db").exists()
    staged.write_bytes(b"rubbish")
    with pytest.raises(UserError, match="not a whole framedrift backup"):
        act(running, "restore")


def test_a_store_that_vanishes_under_the_daemon_is_written_again(running, tmp_path):
    for name in FILES:
        (tmp_path / name).unlink()
    assert running.camera.save() and Store(tmp_path).load().reference_id == running.camera.epoch.reference_id
