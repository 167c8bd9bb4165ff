"""The report's findings, on results written for known stories."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest

from framedrift.daemon.report.findings import Findings
from framedrift.daemon.report.plots import Axis, three_day_percentile
from framedrift.daemon.report.series import Series
from tests.commands import run
from tests.support import SIZE, site


def rows(places, days=None, bound_px=0.02):
    """A place is a pan, a pan and a tilt, or the reason for a loss."""
    for index, place in enumerate(places):
        lost, day = isinstance(place, str), None if days is None else days[index]
        x, y = (0, 0) if lost else np.r_[place, 0][:2].tolist()
        yield {
            "site": "a", "camera": "b", "file": f"{index}.jpg", "pts": None, "reference_id": "r", "size": SIZE,
            "time": None if day is None else (datetime(2026, 3, 1) + timedelta(days=float(day))).isoformat() + "Z",
            "status": "TRACK_LOST" if lost else "TRACKING", "reason": place if lost else None, "error_px": bound_px,
            "H": [[1, 0, x], [0, 1, y], [0, 0, 1]],
            "drift": None if lost else {"x_px": x, "y_px": y, "roll_deg": 0, "max_px": float(np.hypot(x, y))},
        }  # fmt: skip


def series(*arguments):
    made = Series(3)
    for row in rows(*arguments):
        made.add(row)
    return made


DAILY = range(999)
STORIES = {
    "turned away": ([0, 0, 0, "no_match", "no_match"], DAILY, 0, "lost since 2026-03-04"),
    "one picture": ([0], DAILY, 0, "too little to say"),
    "a small sure step": ([0] * 4 + [6] * 4, DAILY, 1, "knocked once, by 6 px"),
    "a stray": ([0, 0, 0, 30, 0, 0], DAILY, 0, "stood still"),
    "a last picture that is off": ([0, 0, 0, 0, 30], DAILY, 0, "too early to say"),
    "even creep, undated": (range(0, 100, 10), None, 0, "crept 90 px, with no knock"),
    "steps weeks apart": (range(0, 100, 10), range(0, 210, 21), 0, "too far apart"),
    "one step over weeks": ([0, 0, 0, 20, 20, 20], [0, 1, 2, 30, 31, 32], 0, "too far apart"),
    "two steps and a dark day": ([0, 0, 0, 10, 10, 10, "dark", 70, 70, 70], DAILY, 2, "the largest was 60 px"),
    "an offset": ([25] * 5, DAILY, 0, "steady offset of 25 px"),
    "a knock in a creep": ([0.5 * day + 15 * (day > 9) for day in range(20)], DAILY, 1, "at 0.5 px a day"),
    "a repair": ([0, 0, 0, 40, 40, 40, 0, 0, 0], DAILY, 2, "first seen at 2026-03-04 00:00 UTC. The last of them put"),
    "a clean shutdown": ([0, 0, 0, "stopped"], DAILY, 0, "The camera stood still."),
}


@pytest.mark.parametrize(("places", "days", "knocks", "words"), STORIES.values(), ids=STORIES)
def test_the_verdict_is_true(places, days, knocks, words):
    found = Findings(series(places, days), site())
    assert len(found.knocks) == knocks and words in found.verdict


def test_vague_pictures_that_settle_are_no_creep():
    results = Series(3)
    for row in rows([0] * 5 + [171, 175, 176, 177] + [0.2] * 2, DAILY):
        results.add(row | {"error_px": 7 if row["drift"]["x_px"] > 9 else 0.3})
    assert "crept" not in (said := Findings(results, site()).verdict) and "sway" not in said


def story(seed):
    rng = np.random.default_rng(seed)
    count, sway_px = rng.integers(30, 300), rng.choice([0.02, 0.3, 1.0])
    gaps = rng.choice([1 / 24, 0.25, 1]) * np.where(rng.random(count) < 0.01, 100, 1)
    events = rng.choice(np.arange(4, count - 4, 5), 5, replace=False)
    knocks, strays = events[: rng.integers(4)], events[3 : 3 + rng.integers(3)]
    gaps[knocks] = gaps.min()
    rate = rng.choice([0, 1]) * rng.normal(0, 0.15, 2)
    places = np.outer(gaps.cumsum() - gaps[0], rate) + rng.normal(0, sway_px, (count, 2))
    for at, reach in (*((at, count) for at in knocks), *((at, 1) for at in strays)):
        places[at : at + reach] += rng.uniform(10, 60) * np.cos(rng.uniform(0, 7) + np.array([0, np.pi / 2]))
    lost = (rng.random(count) < 0.05) & (np.arange(count) > 0)
    seen = ["dark" if gone else place for place, gone in zip(places, lost, strict=True)]
    return series(seen, gaps.cumsum(), 0.1), len(knocks), float(np.hypot(*rate) * gaps[1:].sum()), lost[-1]


def test_on_200_stories_knocks_are_counted_and_no_verdict_is_false():
    right = 0
    for seed in range(200):
        results, knocks, crept_px, ends_lost = story(seed)
        found = Findings(results, site())
        said, right = found.verdict, right + (len(found.knocks) == knocks)
        assert ("knocked" in said) == bool(knocks) and ("lost since" in said) == ends_lost, (seed, said)
        assert not ("crept" in said and not crept_px) and not ("stood still" in said and crept_px > 2), (seed, said)
    assert right >= 196


def test_the_strip_shows_gaps_and_shares_and_one_odd_file_keeps_the_dates():
    days = [*np.arange(0, 20, 0.05), *np.arange(80, 100, 0.05)]
    days[7], days[90] = None, -4000
    axis = Axis(series([0, "dark"] * 400, days))
    assert axis.labels[0] == "2026-03-01" and not [bar for bar in axis.strip() if 45 < bar[0] < 155]
    assert all(0.35 < height < 0.65 for column, _, height, _ in axis.strip() if column < 38)


def test_the_summary_is_phenocams():
    noons_s = datetime.fromisoformat("2026-01-01T12:00+00:00").timestamp() + 86400 * np.arange(6)
    middles, summary = three_day_percentile(noons_s, np.arange(6.0))
    assert middles.tolist() == [1, 4] and summary == pytest.approx([1.8, 4.8])


def test_findings_are_written_as_json(tmp_path):
    results = rows([0, 0, 0, 12, 12, 12, "obscured", "obscured"], DAILY)
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in results))
    run("report", tmp_path / "in.jsonl", "--output", tmp_path / "findings.json")
    found = json.loads((tmp_path / "findings.json").read_text())
    assert [(each["file"], each["jump_px"]) for each in found["knocks"]] == [("3.jpg", 12)]
    assert found["ends_lost"] and found["lost"][0]["reason"] == "obscured" and found["creep_px_per_day"] == 0
