"""The camera page and the report, in Chromium. FRAMEDRIFT_SCREENSHOTS names a folder in which to keep pictures."""

import os
import re
import shutil

import numpy as np
import pytest
import requests
import yaml
from playwright.sync_api import expect, sync_playwright

from benchmarks.rig import until
from framedrift.daemon.config.site import Site
from tests.commands import refusal, run
from tests.support import write_pictures

STYLES = "(found, name) => found.map((each) => getComputedStyle(each)[name])"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    flags = ["--disable-background-networking", "--disable-quic"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=flags) as launched:
        yield launched


@pytest.fixture(params=[390, 1280], ids=["phone", "desktop"])
def page(browser, request):
    """Fails the test on a script error, a request to anywhere else, or a sideways scroll."""
    faults = []
    with browser.new_page(viewport={"width": request.param, "height": 800}) as tab:
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("dialog", lambda dialog: faults.append(dialog))
        local = ("http://127.0.0.1:", "blob:", "data:", "file:")
        tab.on("request", lambda sent: sent.url.startswith(local) or faults.append(sent.url))
        expect.set_options(timeout=30_000)
        yield tab
        assert tab.evaluate("document.documentElement.scrollWidth") <= request.param
    assert not faults


def photograph(page, name):
    if folder := os.environ.get("FRAMEDRIFT_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}-{page.viewport_size['width']}.png", full_page=True)


def test_the_page_leads_with_a_verdict_that_follows_the_camera(page, daemon, camera, clips):
    daemon.configure(zones={"polygons": {MARKUP: [[200, 200], [400, 200], [420, 300]]}})
    daemon.start()
    daemon.tracking()
    page.goto(daemon.page)
    expect(page.locator("#verdict.good")).to_have_text("On its mark")
    expect(page.locator("#zone-rows td").nth(1)).to_contain_text("0.")
    camera.start(clips(pan=25))
    expect(page.locator("#verdict.bad")).to_contain_text("past its limit of 20")
    expect(page.locator("#aim")).to_contain_text("← Pan left 25 px")
    expect(page.locator("#overlay text")).to_have_text(MARKUP)
    photograph(page, "page")
    size = page.viewport_size
    for turned in ({"width": 740, "height": 340}, size):
        page.set_viewport_size(turned)
        stage = page.locator("#stage").bounding_box()
        assert page.locator("#drift").bounding_box()["y"] < min(300, stage["y"]) and stage["height"] < turned["height"]
    expect(page.locator("#advice code")).to_have_text("framedrift anchor acknowledge SITE.yaml")
    run("anchor", "acknowledge", daemon.site_file)
    expect(page.locator("#verdict")).to_contain_text("accepted")
    camera.kill()
    expect(page.locator("#verdict")).to_contain_text("No pictures are coming")
    expect(page.locator("#advice")).to_contain_text("Connection refused")
    expect(page.locator("#re-aim")).to_be_hidden()
    daemon.kill()
    expect(page.locator("#headline")).to_have_text("framedrift does not answer")
    page.evaluate("scrollTo(0, 9999)")
    expect(page.locator(".old #age")).to_be_in_viewport()
    photograph(page, "stopped")


def test_drawing_starts_from_the_site_file_and_starts_again_after_a_reset(page, daemon, camera, clips):
    masks = {"sensor": [[[0, 0], [0.2, 0], [0, 0.1]]]}
    daemon.configure(zones={"polygons": {"old": [[9, 9], [99, 9], [9, 99]]}, "points": {"post": [5, 6]}}, masks=masks)
    daemon.start()
    daemon.tracking()
    page.route("**/small-reference.jpg", lambda route: route.abort(), times=2)
    page.goto(daemon.page)
    page.click("#drawing summary")
    expect(page.locator("#frame")).to_have_css("opacity", "0")
    expect(page.locator("#showing")).to_have_text("reference")
    expect(page.locator("#overlay text")).to_have_text("old")
    for kind in ("zone", "scene"):
        page.select_option("#kind", kind)
        page.fill("#zone-name", 'a: "b" #c')
        box = page.locator("#stage").bounding_box()
        for x, y in ((0.25, 0.25), (0.003, 0.995), (0.5, 0.75)):
            page.click("#overlay", position={"x": x * box["width"], "y": y * box["height"]})
        page.click("#finish")
    pasted = Site.model_validate(daemon.site | yaml.safe_load(page.input_value("#yaml")))
    assert pasted.zones.polygons['a: "b" #c'][1] == pytest.approx((1, 358), abs=3)
    assert "old" in pasted.zones.polygons and pasted.zones.points == {"post": (5, 6)} and pasted.masks.sensor
    assert pasted.zones.reference_id == daemon.result()["reference_id"]
    assert pasted.masks.scene[0][2] == pytest.approx((0.5, 0.75), abs=0.01)
    photograph(page, "drawing")
    camera.start(clips(pan=15))
    until(lambda: (daemon.metric("drift_pixels") or 0) > 10)
    run("anchor", "reset", daemon.site_file)
    expect(page.locator("#tapped")).to_contain_text("starts again")
    assert list(yaml.safe_load(page.input_value("#yaml"))["zones"]["polygons"]) == ["old"]


def test_an_old_picture_looks_old_and_figures_do_not_wait_for_it(page, daemon, tmp_path):
    daemon.configure(source={"url": str(write_pictures(tmp_path / "in", [0], "20200501_120000.jpg"))})
    daemon.start()
    page.route("**/*.jpg", lambda route: None)
    page.goto(daemon.page)
    expect(page.locator("#drift")).to_have_text("0.0 px")
    expect(page.locator("#headline")).to_have_text("No recent picture")
    expect(page.locator("#age")).to_contain_text("days ago")
    page.unroute_all(behavior="ignoreErrors")


@pytest.mark.parametrize("page", [390], indirect=True)
def test_the_page_works_at_64_kilobits_a_second(page, daemon, camera, clips):
    daemon.start()
    daemon.tracking()
    link = {"offline": False, "latency": 300, "downloadThroughput": 8000, "uploadThroughput": 8000}
    page.context.new_cdp_session(page).send("Network.emulateNetworkConditions", link)
    page.goto(daemon.page)
    expect(page.locator("#verdict.good")).to_have_text("On its mark")
    expect(page.locator("#showing")).to_contain_text("picture from")
    camera.start(clips(pan=25))
    expect(page.locator("#verdict.bad")).to_contain_text("past its limit of 20")


def test_pictures_need_loopback_by_name_or_the_password(daemon):
    def status(**options):
        return requests.get(f"{daemon.page}/rectified.jpg", timeout=10, **options).status_code

    daemon.start()
    daemon.tracking()
    assert (status(), status(headers={"Host": "rebound.example"})) == (200, 403)
    assert requests.post(daemon.page, timeout=10).status_code == 501
    daemon.configure(web=daemon.site["web"] | {"password": "sésame"})
    daemon.start()
    until(lambda: status(auth=(b"", "sésame".encode())) == 200)
    assert status() == status(auth=("", "guess")) == 401


@pytest.mark.parametrize("results", ["results.jsonl", "results.csv"])
def test_the_report_tells_creep_from_a_knock_and_compares_boxes(page, tmp_path, results):
    pans = [0.5 * index + 55 * (index >= 6) for index in range(12)]
    (tmp_path / "zones.yaml").write_text("zones: {polygons: {plot: [[200, 200], [400, 200], [420, 300]]}}")
    pictures = write_pictures(tmp_path / "in", pans, MARKUP + "{}.jpg")
    run("analyze", pictures, "--output", tmp_path / results, "--config", tmp_path / "zones.yaml")
    boxes = "".join(f"{index};7;{300 - pan:.1f};200;40;40\r\n".replace(".", ",") for index, pan in enumerate(pans))
    (tmp_path / "boxes.csv").write_text(f"Cows\r\n\r\nFrame; ID; X; Y; W; H\r\n{boxes}99;7;1;1;9;9", "utf-8-sig")
    run("report", tmp_path / results, "--boxes", tmp_path / "boxes.csv", "--output", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#verdict")).to_contain_text("knocked once")
    expect(page.locator(".move")).to_contain_text(f"{MARKUP}7.jpg")
    expect(page.locator("#boxes")).to_contain_text("12 of 13 rows")
    assert page.locator("figure img").count() == 3
    page.locator(".plot").first.click()
    expect(page.locator(".reading").first).to_contain_text("worst corner")
    assert float(page.inner_text("#before")) < 0.9 < 0.98 < float(page.inner_text("#after"))
    assert page.locator(".outlined polygon").count() == 1
    photograph(page, "report")
    page.emulate_media(media="print")
    dashes = page.locator(".key").first.locator("path").evaluate_all(STYLES, "strokeDasharray")
    colours = page.locator(".key rect").evaluate_all(STYLES, "fill")
    greys = [np.dot([*map(int, re.findall(r"\d+", each))], [0.3, 0.59, 0.11]) for each in colours]
    assert len(set(dashes)) == len(dashes) == 4 and (np.diff(greys) < -40).all()
    assert set(page.locator("section:has(.plot)").evaluate_all(STYLES, "breakInside")) == {"avoid"}


def test_a_report_from_the_daemons_history(daemon, tmp_path):
    assert "has the daemon run" in refusal("report", daemon.site_file, "--output", tmp_path / "report.html")
    daemon.configure(history={"interval_s": 0.2})
    daemon.start()
    until(lambda: (daemon.metric("frames_total") or 0) > 20)
    daemon.process.terminate()
    daemon.process.wait(20)
    run("report", daemon.site_file, "--output", tmp_path / "report.html")
    assert "The camera stood still" in (page := (tmp_path / "report.html").read_text()) and "Lost pictures" not in page
