from datetime import datetime, timedelta, timezone

from framedrift.daemon.sources.stream import Continuity, Throttle
from tests.support import frame, pipeline


def events(frames):
    camera = pipeline()
    for each in frames:
        camera.process(each)
    return [event.name for event in camera.events[1:]]


def test_creep_passes_the_limit_once_and_is_no_knock():
    assert events(frame(second, 0.5 * second) for second in range(60)) == ["DRIFT_LIMIT"]


def test_a_jump_that_lasts_is_a_knock_and_a_sway_is_not():
    assert events(frame(step / 2, 12 * (step > 4)) for step in range(20)) == ["KNOCK"]
    assert events(frame(step / 2, 12 * (step in (5, 6))) for step in range(20)) == []


def test_one_stray_picture_is_no_knock_and_a_lasting_step_is():
    assert events(frame(3600 * hour, 12 * (hour == 4)) for hour in range(8)) == []
    assert events(frame(3600 * hour, 12 * (hour >= 4)) for hour in range(8)) == ["KNOCK"]


def test_a_short_loss_is_no_event_and_a_long_one_is_two():
    assert events(frame(second, covered=3 < second < 8) for second in range(20)) == []
    assert events(frame(second, covered=3 < second < 20) for second in range(30)) == ["TRACK_LOST", "TRACK_REGAINED"]


def test_dusk_and_dawn_raise_no_event_once_the_night_is_known():
    camera = pipeline()
    for hour in range(18):
        if hour == 6:
            camera.events.clear()
        night = hour % 6 > 2
        assert (
            "infrared" in camera.process(frame(3600 * hour, infrared=night, grain=2 + 6 * night)).fields["flags"]
        ) == night
    assert camera.events == []


def test_a_step_of_the_wall_clock_changes_nothing():
    start = datetime(2026, 1, 1, tzinfo=timezone.utc)
    assert (
        events(frame(second)._replace(time=start + timedelta(days=365 * (second % 3 - 1))) for second in range(12))
        == []
    )


def test_a_gap_in_time_stamps_taints_frames_until_the_next_keyframe():
    continuity = Continuity()
    stamps = [0, 1, 2, 3, 5, 6, 7, 8]
    assert [continuity.intact(stamp / 25, stamp == 7, False) for stamp in stamps] == [True] * 4 + [False] * 2 + [
        True
    ] * 2


def test_auto_drops_to_keyframes_only_when_decoding_is_too_slow():
    for mode, cost_s, spared in (("auto", 0.02, False), ("auto", 0.05, True), ("all", 0.05, False)):
        throttle = Throttle(mode)
        for index in range(200):
            throttle.spent(cost_s, index / 25, index / 25)
        assert throttle.keyframes_only(8) == spared and not throttle.keyframes_only(4000)
