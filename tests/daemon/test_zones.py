import csv
import json

import cv2
import numpy as np
import pytest

import framedrift
from framedrift.daemon.actions import Operator
from framedrift.daemon.simulator.rendering import Conditions, SimulatedCamera
from framedrift.daemon.state.control import Request
from tests.commands import run
from tests.support import SIZE, frame, pipeline, shot, write_pictures

PLOT = [[500, 200], [620, 200], [620, 300], [500, 300]]


def gcc(pixels):
    means = pixels.reshape(-1, 3).mean(0)
    return means[1] / means.sum()


def test_a_zones_colour_follows_the_ground_through_a_wide_lens(tmp_path):
    camera = SimulatedCamera(SIZE, 0, wide_deg=100)
    camera.world[250:380, 560:700] //= np.uint8([2, 1, 2])
    for step in range(8):
        cv2.imwrite(str(tmp_path / f"{step}.png"), camera.shoot(Conditions(camera.turn(-5 * step, -2 * step))))
    plot = [[470, 200], [560, 200], [560, 280], [470, 280]]
    stats = [
        each["zone_stats"]["plot"] for each in framedrift.analyze(tmp_path, {"zones": {"polygons": {"plot": plot}}})
    ]
    assert stats[0]["gcc"] == pytest.approx(gcc(cv2.imread(str(tmp_path / "0.png"))[200:281, 470:561]), abs=1e-4)
    assert np.ptp([each["gcc"] for each in stats]) < 0.002 < 0.01 < np.ptp([each["fixed_gcc"] for each in stats])


def test_stats_are_a_tidy_table_that_leaves_out_what_is_not_in_view(tmp_path):
    pictures, config = write_pictures(tmp_path / "in", [0, -80, -150]), tmp_path / "site.yaml"
    cv2.imwrite(str(pictures / "img4.jpg"), shot(covered=True))
    cv2.imwrite(str(pictures / "img5.jpg"), shot(infrared=True))
    config.write_text(json.dumps({"zones": {"polygons": {"=plot": PLOT}}}))
    run("analyze", pictures, "--config", config, "--stats", tmp_path / "stats.csv")
    rows = list(csv.DictReader((tmp_path / "stats.csv").open()))
    assert [row["zone"] for row in rows] == ["'=plot"] * 5
    assert [float(row["in_view"]) for row in rows[:3]] == pytest.approx([1, 0.45, 0], abs=0.07)
    assert [row["usable"] for row in rows[:4]] == ["TRUE", "FALSE", "FALSE", "FALSE"]
    assert [bool(row["gcc"]) for row in rows] == [True, True, False, False, False] and rows[4]["g"]


def mask(size):
    picture = np.full(size[::-1], 255, np.uint8)
    scale = size[0] // 640
    picture[200 * scale : 301 * scale, 500 * scale : 621 * scale] = 0
    return picture


def test_masks_labelme_and_geojson_give_the_zone_that_a_polygon_does(tmp_path):
    cv2.imwrite(str(tmp_path / "roi.tif"), mask((1280, 720)))
    shape = {"label": "labelme", "points": PLOT[::2], "shape_type": "rectangle"}
    (tmp_path / "a.json").write_text(json.dumps({"shapes": [shape], "imageWidth": 640, "imageHeight": 360}))
    feature = {"properties": {"name": "geo"}, "geometry": {"type": "Polygon", "coordinates": [[*PLOT, PLOT[0]]]}}
    (tmp_path / "b.geojson").write_text(json.dumps({"features": [feature]}), "utf-8-sig")
    zones = {
        "polygons": {"plain": PLOT}, "pictures": {"roi": tmp_path / "roi.tif"}, "points": {"post": [320, 180]},
        "files": [tmp_path / "a.json", tmp_path / "b.geojson"],
    }  # fmt: skip
    last = list(framedrift.analyze(write_pictures(tmp_path / "in", [0, 10]), {"zones": zones}))[-1]
    greens = [last["zone_stats"][name]["g"] for name in ("plain", "roi", "labelme", "geo")]
    assert np.ptp(greens) < 0.3 and last["zones"]["post"][0] == pytest.approx([310, 180], abs=0.2)


def test_a_mask_of_another_shape_is_refused_by_name(tmp_path):
    cv2.imwrite(str(tmp_path / "roi.tif"), mask((640, 480)))
    with pytest.raises(framedrift.UserError, match=r"roi\.tif.*640x480"):
        list(
            framedrift.analyze(
                write_pictures(tmp_path / "in", [0]), {"zones": {"pictures": {"a": tmp_path / "roi.tif"}}}
            )
        )


@pytest.mark.parametrize(
    ("now", "expected"), [({"pan": 40}, [280, 180]), ({"load": 1}, None)], ids=["known", "unknown"]
)
def test_a_reset_carries_zones_over_or_withholds_them_also_after_a_restart(tmp_path, now, expected):
    zones = {"points": {"post": [320, 180]}}
    running = pipeline(tmp_path, zones=zones)
    running.process(frame(0))
    Operator(running, lambda: frame(60, **now)).perform(Request(action="reset", owner=None))
    for each in (running, pipeline(tmp_path, zones=zones)):
        fields = each.process(frame(120, **now)).fields
        assert fields["H"] and (fields["zones"] and fields["zones"]["post"][0]) == pytest.approx(expected, abs=0.3)


def test_rectified_pictures_invent_no_pixels(tmp_path):
    run("analyze", write_pictures(tmp_path / "in", [0, 30], "{}.png"), "--rectified", tmp_path / "out")
    steady = cv2.imread(str(tmp_path / "out/2.png"), cv2.IMREAD_UNCHANGED)
    assert not steady[:, :25].any() and steady[5:-5, 40:, 3].all()


def test_a_caption_is_not_a_valid_pixel(tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), shot(caption="NORTH FIELD 06:41:07"))
    zones = {"polygons": {"corner": [[0, 0], [150, 0], [150, 40], [0, 40]]}}
    assert next(framedrift.analyze(tmp_path, {"zones": zones}))["zone_in_view"]["corner"] < 0.7


def test_a_name_that_ends_in_half_an_emoji_is_still_published(tmp_path):
    shape = {"label": "plot \ud83c", "points": [[100, 100], [200, 100], [200, 200]], "shape_type": "polygon"}
    (tmp_path / "zones.json").write_text(json.dumps({"shapes": [shape]}))
    (result,) = framedrift.analyze(
        write_pictures(tmp_path / "in", [0]), {"zones": {"files": [tmp_path / "zones.json"]}}
    )
    assert list(result["zones"]) == ["plot ?"]
