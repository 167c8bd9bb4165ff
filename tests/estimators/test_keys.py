"""Each of the tracker's keys, set to another value, changes what some story ends in."""

import json
from functools import cache
from operator import ne

import numpy as np
import pytest

import framedrift
from framedrift.daemon.simulator.farm import noise
from framedrift.estimators.settings import Settings
from tests.support import lens, shot


def rows(shift):
    world = 128 + 35 * np.tile(noise(np.random.default_rng(0), (40, 40), 5), (9, 20))
    return world[:, shift : 640 + shift].clip(0, 255).astype(np.uint8)


NO_FEATURES = {"features": {"min_matches": 1000}}
STORIES = {
    "video": lambda: [(step / 5, shot(step / 10, wind_px=1.5 * (step > 12))) for step in range(30)],
    "days": lambda: [(86500 * day, shot(8 * day)) for day in range(6)],
    "hours": lambda: [(3600 * hour, shot(12 * hour)) for hour in range(4)],
    "night": lambda: [(0, shot()), (600, shot(20, 5, 6, infrared=True, grain=6))],
    "flaws": lambda: [
        (0, shot()),
        (1, shot()),
        (60, shot(drops=True)),
        (120, shot(bend_px=2.5)),
        (180, shot(load=0.6)),
    ],
    "elsewhere": lambda: [(0, shot()), *((step, shot(load=1)) for step in range(1, 6)), (6, shot(covered=True))],
    "return": lambda: [(0, shot()), *((step / 2, shot(load=1)) for step in range(1, 12))],
    "captioned": lambda: [(step * 60, shot(3 * step, caption="NORTH FIELD 06:41")) for step in range(3)],
    "rows": lambda: [(0, rows(0)), (600, rows(43))],
    "regrown": lambda: [(0, shot()), (60, shot()), (120, shot(load=0.3))],
    "restless": lambda: [(3600 * hour, shot(hour)) for hour in range(24)],
    "dusk": lambda: [(0, shot()), (600, shot(exposure=0.6))],
    "turned": lambda: [(0, shot()), (100, shot(40, 10, 18))],
    "rolled": lambda: [(0, shot()), (100, shot(40, 10, 18, infrared=True, grain=6))],
    "rolled often": lambda: [
        (0, shot()),
        *((6 * step, shot(load=1)) for step in range(1, 5)),
        (30, shot(40, 10, 18, infrared=True, grain=6)),
    ],
}
CASES = {
    "tracking.tolerance_px": (0.05, "night"),
    "tracking.max_error": (0.001, "hours", {"tracking": {"lens_misfit": 0.05}}),
    "tracking.audit_interval_s": (0.1, "video"), "tracking.search_interval_s": (0.1, "return"),
    "tracking.max_gap_s": (0.1, "video"), "tracking.lens_misfit": (0.05, "hours"),
    "thresholds.phase_response": (1, "hours"), "thresholds.inlier_ratio": (1, "hours"),
    "thresholds.flow_consistency": (1, "video"), "thresholds.coverage": (0, "flaws"),
    "thresholds.photometric": (0, "dusk"),
    "landmarks.count": (60, "hours"), "landmarks.min_correlation": (0.95, "video"),
    "landmarks.min_agreeing": (500, "hours"), "landmarks.learning_rate": (1, "video"),
    "landmarks.reading_interval_s": (0, "video"), "landmarks.doubt_ratio": (0.99, "video"),
    "features.count": (50, "hours"), "features.scale_factor": (2, "turned"), "features.ratio_test": (1, "hours"),
    "features.ransac_px": (0.2, "hours"), "features.min_matches": (1000, "hours"),
    "structure.max_roll_deg": (30, "rolled"), "structure.peak_deviations": (20, "night"),
    "structure.min_evidence": (50, "night"), "structure.rival_ratio": (1, "rows"),
    "quality.min_detail": (50, "hours"), "quality.dark_level": (255, "elsewhere"), "quality.dirty_share": (1, "flaws"),
    "quality.bend_px": (100, "flaws"), "quality.find_captions": (False, "captioned"),
    "anchors.max_shift_px": (5, "hours"), "anchors.min_inlier_ratio": (1, "regrown"),
    "anchors.min_valid_ratio": (0.99, "hours"), "anchors.max_age_hours": (1, "hours"),
    "anchors.check_interval_hours": (1, "hours", {"anchors": {"min_feature_ratio": 1}}),
    "anchors.min_feature_ratio": (1, "hours", {"anchors": {"check_interval_hours": 1}}),
    "anchors.max_count": (3, "days"),
    "anchors.max_per_day": (99, "restless", {"anchors": {"max_age_hours": 0.1}}),
    "anchors.provisional_after_s": (1, "elsewhere"),
    "ensemble.enabled": (False, "rolled"), "ensemble.members": (1, "rolled"), "ensemble.aggregate": ("mean", "rolled"),
    "ensemble.passes": (1, "rolled"), "ensemble.gamma": ([3, 4], "rolled"), "ensemble.brightness": ([3, 4], "rolled"),
    "ensemble.tone": ([0.1, 4], "rolled"), "ensemble.seed": (1, "rolled"), "ensemble.interval_s": (0, "rolled often"),
    "lens.field_of_view_deg": (100, "hours"),
}  # fmt: skip
TESTED_ELSEWHERE = {
    "tracking.drift_limit_px", "tracking.knock_px", "lens.calibration", "masks.sensor", "masks.scene", "masks.include",
}  # fmt: skip


@cache
def frames(story):
    lens.cache_clear()
    return STORIES[story]()


def outcome(story, settings):
    """Frame by frame, so that a comparison can end at the first difference."""
    tracker = framedrift.Tracker(settings=settings)
    for time_s, picture in frames(story):
        found = tracker.update(picture, time_s)
        yield found.status, found.reason, found.flags, found.changes, found.error_px, dict(found.signals)
    loop = tracker._camera.tracker.snapshot
    yield len(loop.map.anchors), loop.network_runs, getattr(loop.state, "back_off", None)


@cache
def usual_outcome(story, settings_json):
    return list(outcome(story, json.loads(settings_json)))


def test_no_key_is_left_out():
    keys = {f"{section}.{key}" for section, model in Settings() for key, _ in model}
    assert keys == CASES.keys() | TESTED_ELSEWHERE


@pytest.mark.parametrize("story", ["video", "rolled"])
def test_the_same_settings_give_the_same_outcome(story):
    assert list(outcome(story, {})) == usual_outcome(story, "{}")


@pytest.mark.parametrize("key", CASES)
def test_the_key_has_an_effect(key):
    (section, name), (value, story, *given) = key.split("."), CASES[key]
    usual = given[0] if given else NO_FEATURES if story.startswith("rolled") else {}
    changed = usual | {section: usual.get(section, {}) | {name: value}}
    assert any(map(ne, outcome(story, changed), usual_outcome(story, json.dumps(usual))))
