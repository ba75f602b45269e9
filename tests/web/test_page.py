"""Journeys through the page, in Chromium."""

import itertools
import os
import re
import shutil
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import frames_of, play, shape_crop
from playwright.sync_api import expect, sync_playwright
from rig import message

from streamer.sources.drawings import drawing

expect.set_options(timeout=200_000)
HOSTILE = "<script>alert(1)</script><img src=x>"
# Per litre, with one in each message, less the few that the model doubts.
ONE_IN_EACH = re.compile(r"^(100|9\d(\.\d)?)$")


@pytest.fixture
def page(bench):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page, faults = browser.new_page(viewport={"width": 1920, "height": 1080}), []
        ours = f"http://{bench.http}/", "data:", f"blob:http://{bench.http}/"
        page.on("console", lambda line: faults.append(line.text) if line.type == "error" else None)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: faults.append("a script ran"))
        page.on("request", lambda request: None if request.url.startswith(ours) else faults.append(request.url))
        page.faults = faults
        page.set_default_timeout(200_000)
        yield page
        browser.close()
    assert faults == []


class Water:
    """Twenty messages a second, each of 10 mL and holding the crops in `kinds`."""

    def __init__(self, bench, *kinds):
        self.kinds, self.sent, self._camera = kinds, 0, bench.camera()
        self._rng, self._stop = np.random.default_rng(1), threading.Event()
        self._thread = threading.Thread(target=self._send, daemon=True)
        self._thread.start()

    def end(self):
        self._stop.set()
        self._thread.join()
        self._camera.send(message("end", self.sent, run=HOSTILE))

    def _send(self):
        while not self._stop.wait(0.05) and not self._camera.socket.closed:
            if kinds := self.kinds:
                place = {
                    "depth_m": self.sent % 20,
                    "lat": 50 + self.sent / 1e4,
                    "lon": 2,
                    "sensors": {"temperature_c": 9},
                }
                crops = [picture(kind, self._rng) for kind in kinds]
                self._camera.send(
                    message(
                        "rois", self.sent, *crops, run=HOSTILE, time=time.time(), volume_ml=10, um_per_px=2, **place
                    )
                )
                self.sent += 1


def picture(kind, rng):
    if kind == "star":
        image = cv2.subtract(
            190, cv2.copyMakeBorder(drawing("radiolarian", rng) // 3 * 2, *[8] * 4, cv2.BORDER_CONSTANT)
        )
    else:
        image = shape_crop(kind, rng)
    return cv2.imencode(".png", image)[1].tobytes()


def cell(page, name, column):
    return page.locator("#classes tr", has=page.get_by_text(name, exact=True)).locator("td").nth(column)


def answer(page, text):
    page.fill("#answer", text)
    page.keyboard.press("Enter")
    expect(page.locator("#ask")).to_be_hidden()


def painted(page):
    """Along the abundance plot, whether each stretch has any colour in it."""
    columns = page.evaluate("""() => {
        const canvas = document.querySelector("#abundance canvas");
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const coloured = Array(canvas.width).fill(0);
        for (let i = 0; i < data.length; i += 4)
            if (data[i + 3] > 100 && Math.abs(data[i] - data[i + 2]) > 60) coloured[(i / 4) % canvas.width]++;
        return coloured.map((pixels) => pixels > 1);
    }""")
    return [coloured for coloured, stretch in itertools.groupby(columns) if len(list(stretch)) > 4]


def test_counts_rise_a_gap_shows_a_bloom_alerts_and_a_stale_page_says_so(bench, page, shapes_model):
    rule = '[[alerts]]\nof = "rod"\nabove_per_litre = 500\nover_s = 2'
    (settings := bench.folder / "a.toml").write_text(f"window_s = 0.5\nsilence_s = 2\n{rule}")
    bench.start(settings, "--model", shapes_model)
    page.goto(f"http://{bench.http}")
    expect(page.locator("#total")).to_contain_text("No data")
    water = Water(bench, "rod", "ring")
    expect(cell(page, "rod", 2)).to_have_text(ONE_IN_EACH)
    expect(cell(page, "rod", 1)).not_to_have_text(cell(page, "rod", 1).inner_text())
    expect(page.locator("#rules")).to_contain_text("Below")
    expect(page.locator("#scope")).to_contain_text(HOSTILE)
    expect(page.locator("#crops .bar").first).to_have_text("100 µm")

    water.kinds = ()
    expect(page.locator("#health")).to_contain_text("Feed silent")
    water.kinds = ("rod",) * 12
    bloom = page.locator("#raised li", has_text="above 500")
    bloom.get_by_text("Acknowledge").click()
    expect(bloom).to_have_class("acknowledged")
    page.click("text=Log")
    page.click("text=Corrected")
    expect(page.locator("#caveat")).to_contain_text("unvalidated")
    page.click("text=Linear")
    page.click("#station")
    answer(page, "=1+1")
    expect(page.locator("#end-station")).to_have_text("End =1+1")
    assert painted(page)[:4] == [False, True, False, True]

    page.click("#note")
    answer(page, HOSTILE)
    page.click("nav >> text=Runs")
    expect(page.locator("#run-list p")).to_contain_text(HOSTILE)
    page.check("#run-list input")
    expect(page.locator("#comparison tbody tr").nth(1)).to_contain_text("rod")
    page.click("nav >> text=Alerts")
    expect(page.locator("#alert-list tr", has_text="above 500").locator("td").nth(2)).to_have_text(re.compile(r"\d\d:"))
    page.click("nav >> text=Camera")
    expect(page.locator("#no-frame")).to_contain_text("sends its own crops")
    water.end()
    assert frames_of(bench.final()) == {"processed": water.sent}

    assert page.faults == []
    expect(page.locator("#stale")).to_be_hidden()
    assert bench.stop() == 0
    expect(page.locator("#stale")).to_contain_text("out of date")
    page.close()
    page.faults[:] = [fault for fault in page.faults if "net::ERR_" not in fault]


def name_the_first_group(page, name):
    tiles = page.locator('#gallery .tile[aria-selected="true"]')
    expect(tiles.nth(20)).to_be_visible()
    size = tiles.count()
    page.keyboard.press("Enter")
    page.keyboard.type(name)
    page.keyboard.press("Enter")
    expect(page.locator("#labels li", has_text=name)).to_contain_text(f"{name}{size}")


def test_unknowns_are_named_taught_swapped_in_and_counted_with_no_frame_lost(bench, page, shapes_model):
    bench.start("--model", shapes_model, "--window-s", 1)
    water = Water(bench, "rod", "ring", "cross", "star")
    bench.until("counts", lambda body: body["classes"]["unknown"]["count"] > 50)
    page.goto(f"http://{bench.http}/#teach")
    name_the_first_group(page, "slip")
    expect(page.locator("#gallery")).to_be_focused()
    page.keyboard.press("z")
    expect(page.locator("#labels")).to_contain_text("None yet")
    expect(page.locator("#object li")).to_have_count(3)
    name_the_first_group(page, HOSTILE)
    page.click("#retrain")
    expect(page.locator("#taught")).to_contain_text(f"adds {HOSTILE}")
    page.click("text=Use this model")
    page.click("#ask >> text=Cancel")
    bench.until("counts", lambda body: body["part"] == 2 and body["objects"] > 100)
    page.click("nav >> text=Water")
    expect(cell(page, HOSTILE, 2)).to_have_text(ONE_IN_EACH)
    with page.expect_download() as download:
        page.select_option("#download", "csv")
    assert HOSTILE in Path(download.value.path()).read_text()

    water.end()
    bench.until("counts", lambda body: body.get("closed") == "end")
    old, new = ([body for body in bench.topic("counts") if body["part"] == part][-1] for part in (1, 2))
    assert (frames_of(old).keys(), frames_of(new).keys()) == ({"processed"}, {"processed"})
    assert old["frames"]["processed"] + new["frames"]["processed"] == water.sent


def test_a_stored_run_gets_its_first_model_and_is_reclassified(bench, page):
    rng = np.random.default_rng(2)
    kinds = ["rod", "ring", "ring"] * 30
    play([message("rois", n, picture(kind, rng), volume_ml=100) for n, kind in enumerate(kinds)], data=bench.data)
    bench.view()
    page.goto(f"http://{bench.http}/#teach")
    name_the_first_group(page, "ring")
    expect(page.locator("#gallery .tile").first).to_be_visible()
    if "with 30 unknowns" not in page.inner_text("#lesson"):
        page.click("#next")
    expect(page.locator("#lesson")).to_contain_text("with 30 unknowns")
    name_the_first_group(page, "rod")
    page.click("#retrain")
    page.click("text=Use this model")
    page.click("#yes")
    expect(page.locator("#job")).to_contain_text("reclassified")
    page.click("nav >> text=Water")
    expect(cell(page, "rod", 1)).to_have_text("30")
    page.set_viewport_size({"width": 390, "height": 844})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 390")
