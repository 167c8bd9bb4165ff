import shutil

import pytest

from framedrift.daemon import actions
from framedrift.daemon.camera import Camera
from framedrift.daemon.state.store import FILES, Store
from framedrift.daemon.system.errors import UserError
from tests.support import FullDisk, frame, site


@pytest.fixture
def camera(tmp_path):
    made = Camera(site(state_dir=tmp_path), Store(tmp_path), None)
    made.process(frame(0))
    return made


def act(camera, action, pan=0, **arguments):
    return actions.perform(camera, lambda: frame(0, pan), {"action": action, "arguments": arguments})


def test_revert_returns_to_the_epoch_that_was_reset_from(camera):
    for action, number in (("reset", 2), ("revert", 1), ("reset", 3), ("revert", 1)):
        act(camera, action, pan=number)
        assert camera.epoch.number == number


def test_no_result_under_the_old_reference_outlives_a_reset(camera):
    act(camera, "reset", pan=9)
    latest = camera.latest.fields
    assert (latest["epoch"], latest["seq"], round(latest["drift"]["x_px"])) == (2, 0, -9)


def test_acknowledging_a_large_drift_adds_no_anchor(camera):
    act(camera, "acknowledge", pan=60)
    assert len(camera.epoch.listing()) == 1


def test_an_action_that_cannot_be_stored_changes_nothing(camera):
    pairs = [[x, y, x + 5, y] for x, y in ((30, 30), (600, 30), (600, 330), (30, 330))]
    with FullDisk(), pytest.raises(UserError, match="cannot write"):
        act(camera, "tie", pan=5, pairs=pairs)
    assert len(camera.tracker.memory.anchors) == 1


def test_a_restore_keeps_what_it_replaces_and_refuses_rubbish(camera, tmp_path):
    first, staged = camera.epoch.reference_id, tmp_path / actions.STAGED_BACKUP
    shutil.copy(tmp_path / FILES[0], staged)
    act(camera, "reset", pan=9)
    act(camera, "restore")
    assert Store(tmp_path).load().reference_id == first and (tmp_path / "anchors.replaced-1.db").exists()
    staged.write_bytes(b"rubbish")
    with pytest.raises(UserError, match="not a whole framedrift backup"):
        act(camera, "restore")


def test_a_store_that_vanishes_under_the_daemon_is_written_again(camera, tmp_path):
    for name in FILES:
        (tmp_path / name).unlink()
    assert camera.save() and Store(tmp_path).load().reference_id == camera.epoch.reference_id
