"""What a camera's state is called, and what Home Assistant hears of it."""

import json
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np

from framedrift.daemon.outputs.home_assistant import Summaries
from framedrift.daemon.sources.frame import Frame
from framedrift.daemon.verdict import way_back
from framedrift.estimators.image.pyramid import Pyramid
from tests.support import SIZE, frame, pipeline, shot


def after(pans, running=None):
    running = running or pipeline()
    for hour, pan in enumerate(pans):
        running.process(frame(3600 * hour, pan))
    return running


def test_a_zoom_is_not_on_its_mark_and_a_covered_lens_is_not_to_be_re_aimed():
    running = pipeline()
    zoomed = cv2.warpAffine(shot(), cv2.getRotationMatrix2D((319.5, 179.5), 0, 1.06), SIZE)
    for clock_s, picture in ((0, shot()), (60, zoomed)):
        result = running.process(Frame(Pyramid.of(picture), clock_s))
    assert running.state().verdict.code == "drifted" and way_back(result) == ["⊖ Zoom out 5.7%"]
    assert not way_back(running.process(Frame(Pyramid.of(shot(covered=True)), 120)))
    assert "over the lens" in running.state().verdict.advice


def test_a_zone_that_has_left_the_picture_is_not_said_to_follow_the_ground():
    zones = {"polygons": {"edge": [[0, 200], [30, 200], [30, 250]], "middle": [[300, 200], [330, 200], [330, 250]]}}
    assert "out of view: 1 of 2" in after([0, 50], pipeline(zones=zones)).state().verdict.advice


def test_a_knock_outlasts_a_restart_and_ends_when_the_camera_is_turned_back(tmp_path):
    assert after([0, 0, 0, 12, 12, 12], pipeline(tmp_path)).state().verdict.code == "knocked"
    restarted = after([12], pipeline(tmp_path))
    assert restarted.state().verdict.code == "knocked"
    assert after([12, 12, 0, 0, 0], restarted).state().verdict.code == "steady"


def test_a_sway_around_a_threshold_does_not_flip_the_verdict():
    running, codes = after([0]), []
    for step in range(1, 20):
        running.process(frame(step, 1.9 + 0.4 * np.sin(step)))
        codes.append(running.state().verdict.code)
    assert sum(one != other for one, other in pairwise(codes)) <= 1


def summaries(states, seconds):
    """What is sent while the camera goes through these states in turn, one each second."""
    sender = Summaries()
    return [json.loads(sent) for now_s in range(seconds) if (sent := sender.due(states(now_s), now_s))]


def test_a_restless_day_costs_home_assistant_under_2000_rows():
    running = after([0])
    states = [(running.process(frame(step + 1, 2 + np.sin(step))), running.state())[1] for step in range(7)]
    unsure = states[0].latest.estimate
    states.append(states[0]._replace(latest=replace(states[0].latest, estimate=replace(unsure, grade="medium"))))
    sent = summaries(lambda now_s: states[now_s // 11 % 8], 86400)
    assert len(sent) > 288 and sum(one[key] != other[key] for one, other in pairwise(sent) for key in one) < 2000


def test_a_lasting_loss_is_a_problem_at_once_and_a_short_one_or_a_night_is_none():
    running = after([0])
    good = running.state()
    covered, dark = (
        (running.process(frame(60 * step, **now)), running.state())[1]
        for step, now in enumerate(({"covered": True}, {"exposure": 0}), 1)
    )

    def problems(state, until_s):
        sent = summaries(lambda now_s: state if 50 < now_s < until_s else good, 70)
        return [(each["lost"], each["attention"]) for each in sent if each["reason"] != "ok"]

    assert (problems(covered, 99), problems(covered, 55), problems(dark, 99)) == ([("ON", "ON")], [], [("OFF", "OFF")])
