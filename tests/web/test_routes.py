import re

import cv2
import numpy as np
import pytest
from helpers import START, live, play, read_csv
from rig import frame, message, rig
from water import crop, drifting, water

from streamer.base.text import figure
from streamer.classifier.model import load_model
from streamer.store import annotations


@pytest.fixture(scope="module")
def stored(tmp_path_factory, shapes, shapes_model):
    """`view` on two runs. The first has 100 mL every 5 s, a rod at 2 m and a ring at 7 m in turn, and a gap."""
    rod, ring = ((shapes / f"{kind}/0.png").read_bytes() for kind in ("rod", "ring"))
    shared = {"volume_ml": 100, "um_per_px": 2, "lat": 1, "lon": 2, "sensors": {"salinity": 30}}
    first = [
        message("rois", n, (rod, ring)[n % 2], time=START + 5 * n + 60 * (n >= 12), depth_m=2 + 5 * (n % 2), **shared)
        for n in range(1500)
    ]
    second = [message("rois", 0, rod, run="=1+1", time=START + 9000, volume_ml=10, dilution=4, depth_m=2)]
    with rig(tmp_path_factory.mktemp("web")) as bench:
        finals = play(first + second, load_model(str(shapes_model)), bench.data).finals
        bench.view("--model", shapes_model)
        yield bench, finals


def get(bench, path):
    status, body = bench.api(f"/api/{path}")
    assert status == 200, body
    return body


def test_totals_are_the_published_ones(stored):
    bench, finals = stored
    rod, published = get(bench, "totals?run=1")["classes"]["rod"], finals[0]["classes"]["rod"]
    assert rod.items() <= published.items() and (rod["count"], rod["per_litre"]) == (750, 5)
    corrected = get(bench, "totals?run=1&corrected=true")
    assert (corrected["classes"]["rod"]["per_litre"], corrected["validated"]) == (
        published["corrected_per_litre"],
        False,
    )
    assert get(bench, f"totals?source=cam&start={START + 30}&end={START + 3730}")["objects"] == 728
    latest = get(bench, "totals")
    assert (latest["runs"], latest["per_litre"], latest["seawater"]) == ([2], 400, True)


def test_a_series_has_no_points_in_a_gap_and_the_same_objects_at_any_step(stored):
    near = get(stored[0], f"series?run=1&end={START + 140}&class=rod")
    assert [point["start"] - START for point in near["points"]] == [0, 10, 20, 30, 40, 50, 120, 130]
    point = near["points"][0]
    assert (point["lat"], point["sensors"]) == (1, {"salinity": 30, "depth_m": 4.5})
    assert point["classes"] == {
        "rod": {"count": 1, "per_litre": 5, "per_litre_95": pytest.approx([0.12659, 27.858], 1e-4)}
    }
    far = get(stored[0], "series?run=1")
    assert (far["step_s"], sum(point["objects"] for point in far["points"])) == (60, 1500)


@pytest.mark.parametrize("stretch", ["", f"&start={START + 10}&end={START + 30}", "&last_s=1000"])
def test_depths_have_their_own_volumes(stored, stretch):
    depth = get(stored[0], f"depth?run=1&class=rod&class=ring{stretch}")
    assert (depth["top_m"], depth["bin_m"]) == (2, 1)
    assert depth["section"]["per_litre"][-1] == pytest.approx([10, *[None] * 4, 0])
    assert depth["profiles"]["ring"]["per_litre"] == pytest.approx([0, *[None] * 4, 10])
    assert get(stored[0], "depth?run=2&class=rod")["profiles"]["rod"]["per_litre"] == [400]


def test_crops_come_newest_first_with_their_scale(stored, shapes):
    found = get(stored[0], "crops?run=1&class=rod&class=cross")["classes"]
    assert ([(c["id"], c["um_per_px"]) for c in found["rod"][:2]], found["cross"]) == ([(1499, 2), (1497, 2)], [])
    picture = cv2.imdecode(np.frombuffer(get(stored[0], "crop?id=1499"), np.uint8), 0)
    assert np.array_equal(picture, cv2.imread(str(shapes / "rod/0.png"), 0))


def test_notes_and_labels_are_kept_and_stay_text_in_downloads(stored):
    bench = stored[0]
    assert bench.api("/api/notes", {"run": 2, "text": "<script>é"})[0] == 200
    assert [note["text"] for note in get(bench, "runs")["runs"][0]["notes"]] == ["<script>é"]
    bench.api("/api/labels", {"labels": {"1501": "=2+2"}})
    wrong = bench.api("/api/labels", {"labels": {"1501": "slip", "1": "slip"}})[1]
    bench.api("/api/undo", wrong)
    assert get(bench, "progress")["labels"] == {"=2+2": 1}
    (row,) = read_csv(get(bench, "download?run=2&format=objects").decode("utf-8-sig"))
    assert (row["run"], row["counted_as"], "'=2+2" in row.values()) == ("'=1+1", "rod", True)
    assert b"<script>" not in (report := get(bench, "download?run=2&format=report")) and b"&lt;script&gt;" in report


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("totals?run=9", None, 400, "no run 9"),
        ("series?start=nan", None, 400, "start"),
        ("series?strat=1", None, 400, "strat"),
        ("crop?id=99999", None, 404, "no such picture"),
        ("labels", {"labels": {"99999": "a"}}, 400, "99999"),
        ("labels", {"labels": {"1": " "}}, 400, "class name"),
        ("notes", {"run": 1, "text": "x" * 10_001}, 400, "10,000"),
        ("swap", {"model": "../../x"}, 400, "hash"),
        ("rollback", {}, 400, "nothing to roll back"),
    ],
)
def test_a_bad_request_names_its_cause(stored, path, body, status, cause):
    answer = stored[0].api(f"/api/{path}", body)
    assert (answer[0], cause in answer[1]["error"]) == (status, True)


def test_other_sites_and_unknown_hosts_are_refused(stored):
    bench, station = stored[0], {"name": "x"}
    assert bench.api("/api/stations", station, Origin="http://elsewhere.example")[0] == 403
    assert bench.api("/api/stations", station, Origin="null")[0] == 403
    assert bench.api("/api/stations", station, **{"Content-Type": "text/plain"})[0] == 415
    assert bench.api("/api/runs", **{"Sec-Fetch-Site": "cross-site"})[0] == 403
    assert bench.api("/", Host="elsewhere.example")[0] == 400
    assert get(bench, "runs")["stations"] == []
    assert bench.api("/api/stations", station, Origin=f"http://{bench.http}")[0] == 200


def test_beyond_loopback_a_change_needs_the_token(bench):
    (settings := bench.folder / "a.toml").write_text('http_names = ["Plankton.ship"]')
    bench.start(settings, "--http", bench.http.replace("127.0.0.1", "0.0.0.0"))
    token, station = bench.data / "token", {"name": "A"}
    statuses = [bench.api("/api/runs", Host=host)[0] for host in ("plankton.ship:80", "10.1.2.3", "elsewhere.example")]
    for given in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Bearer {token.read_text()}"}):
        statuses.append(bench.api("/api/stations", station, **given)[0])
    assert statuses == [200, 200, 400, 401, 401, 200]
    assert (token.stat().st_mode & 0o077, token.read_text() in bench.log()) == (0, False)


def test_the_latest_frame_shows_what_was_left_out(bench):
    bench.start("--um-per-px", 1, "--min-size-um", 12)
    camera = bench.camera()
    for seq in range(7):
        camera.send(
            frame(water(seq, [(0, 100, 9), (100, 100, 10), (200, 50, 4)] if seq == 6 else drifting(seq, 1)), seq)
        )
    bench.until("counts", lambda body: body["frames"]["processed"] == 7)
    bench.until("status")
    latest = get(bench, "frame")["latest"]
    boxes = sorted((box["x"], box["width"], box["left_out"]) for box in latest["boxes"])
    assert (latest["frame"], latest["threshold"], boxes) == (
        6,
        20,
        [(0, 10, "edge"), (90, 21, None), (196, 9, "too_small")],
    )


def test_a_swap_holds_after_a_restart_until_it_is_rolled_back(bench, shapes_model):
    taught = load_model(str(shapes_model)).hash
    (bench.data / "models").mkdir(parents=True)
    (bench.data / f"models/{taught}.model").write_bytes(shapes_model.read_bytes())
    play([], data=bench.data)
    annotations.add_swap(bench.data, "another model", taught)
    bench.start()
    assert bench.topic("status")[-1]["model"] is None
    camera = bench.camera()
    camera.send(message("rois", 0, crop()))
    bench.until("counts")
    assert bench.api("/api/swap", {"model": taught})[0] == 200
    bench.until("status", lambda body: body["model"] == taught)
    assert bench.stop() == 0
    bench.start()
    assert bench.topic("status")[-1]["model"] == taught
    bench.api("/api/rollback", {})
    bench.until("status", lambda body: body["model"] is None)
    assert get(bench, "models")["can_roll_back"] is False


def test_all_runs_of_a_source_have_one_figure_on_the_page_and_in_its_report(bench, shapes, model):
    rod = (shapes / "rod/0.png").read_bytes()
    for run, each, shed in (("dense", 9, range(2, 18)), ("thin", 1, ())):
        sent = [message("rois", n, *[rod] * each, run=run, time=START + n, volume_ml=10) for n in range(20)]
        live(sent, model, bench.data, shed)
    bench.view()
    # Without the weights it would be 233.
    row = get(bench, "totals?source=cam")["classes"]["rod"]
    report = re.sub(r"(<[^>]+>|\s)+", " ", get(bench, "download?source=cam&format=report").decode())
    assert (row["count"], row["per_litre"]) == (56, 500)
    assert " rod 56 500 {} to {} ".format(*map(figure, row["per_litre_95"])) in report


def test_runs_that_one_model_did_not_fit_are_pooled_whatever_the_reason(bench):
    sent = [message("rois", 0, crop(), run=str(size), um_per_px=size, volume_ml=10) for size in (0.5, 20)]
    assert len({body["misfit"] for body in play(sent, load_model("flowcam"), bench.data).finals}) == 2
    bench.view()
    totals = get(bench, "totals?source=cam")
    assert [totals[key] for key in ("objects", "per_litre", "other_objects", "other_reason")] == [2, 100, 0, None]
