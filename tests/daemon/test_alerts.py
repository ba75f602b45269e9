import json
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from rig import message
from trials import query

from streamer.base import config
from streamer.base.config import Rule, Settings
from streamer.counting.facts import ClosedWindow, RunState, Water
from streamer.counting.figures import Scheme
from streamer.counting.tally import SIGHTING, Facts, Tally, sums_of
from streamer.counting.totals import PartTotals
from streamer.counting.windows import Window, Windows
from streamer.daemon.alerts.rules import Rules

SCHEME = Scheme("m", ["alga", "other", "unknown"], {"both": ["alga", "other"]})


@cache
def hundred_frames(ml, dilution):
    water = Water(0, 1, dilution=dilution, measured=bool(ml), processed=100, amount=ml or 100)
    return Facts.of([water], np.zeros(0, SIGHTING), ()).stretches.water


class Watch:
    """Rules on ten-second windows of one litre."""

    def __init__(self, *rules, defaults=False):
        self.rules, self.windows = Rules(), 0
        self.rules.use(Settings(alerts=list(rules), default_alerts=defaults))
        self.start("tow")

    def start(self, run):
        self.state, self.misfit = RunState("cam", run, Windows(10)), None

    def update(self, *windows):
        self.rules.update(PartTotals(self.state, 1, SCHEME, self.misfit, {}, windows))

    def see(self, ml=1000.0, dilution=None, **counts):
        window, self.windows = Window(10 * self.windows, 10 * self.windows + 10), self.windows + 1
        sums = sums_of([(0, (SCHEME.classes.index(name) + 1) % 3, n, n, n) for name, n in counts.items()], 3)
        self.update((ClosedWindow(window, 0, {}), Tally(hundred_frames(ml, dilution), {"counts": sums}), {}))
        return [kind for kind, _ in self.rules.conditions()]

    @property
    def first(self):
        return self.rules.status()[0]


@pytest.mark.parametrize(
    ("level", "pool"), [(0.3, {}), (400, {}), (0.3, {"over_s": 60}), (3, {"over_s": 60}), (1, {"over_litres": 15})]
)
def test_a_day_at_half_the_level_is_quiet_and_a_bloom_at_twice_it_is_not(level, pool):
    watch, rng = Watch(Rule(of="alga", above_per_litre=level, **pool)), np.random.default_rng(int(10 * level))
    assert [n for n in rng.poisson(level / 2, 8640).tolist() if watch.see(alga=n)] == []
    if level * pool.get("over_s", 1e9) / 10 < 5:
        # With 0.9 expected, nine is the least count that chance gives under once in a million.
        assert (watch.first["state"], watch.first["detection_limit"]) == ("too-little-water", 9 / 6)
        return
    assert [watch.see(alga=n) for n in rng.poisson(2 * level, 90).tolist()][-1] == ["abundance"]


def test_an_alert_needs_the_lower_bound_and_clears_only_below_the_level():
    watch = Watch(Rule(of="both", above_per_litre=100, over_s=10))
    # 121 is the least count whose exact lower bound, 100.4, is over 100.
    assert [bool(watch.see(alga=n - 1, other=1)) for n in (120, 121, 100, 99, 120)] == [False, True, True, False, False]
    assert (watch.first["state"], watch.first["detection_limit"]) == ("below", 121)


def test_the_minimum_count_cells_and_dilution():
    watch = Watch(Rule(of="alga", above_per_litre=1e-3, over_s=10, min_count=7))
    assert [watch.see(alga=n) for n in (6, 7)] == [[], ["abundance"]]
    watch = Watch(Rule(of="alga", above_per_litre=2000, over_s=10, cells=10))
    assert [watch.see(alga=150), watch.see(alga=150, dilution=2)] == [[], ["abundance"]]
    assert watch.first["message"].startswith("alga is at 3000 cells per litre")


def test_what_cannot_be_judged_says_why_and_an_alert_outlasts_its_run():
    watch = Watch(Rule(of="alga", above_per_litre=100))
    assert watch.see(alga=500) == ["abundance"]
    watch.start("next")
    assert (watch.see(ml=None), watch.first["state"]) == (["abundance"], "cannot-judge")
    watch.misfit = "the model does not fit"
    assert (watch.see(), watch.first["message"]) == (["abundance"], "the model does not fit")
    watch.start("clear")
    assert (watch.see(), watch.first["state"]) == ([], "below")


def test_a_volume_that_comes_after_the_last_window_is_judged():
    watch = Watch(Rule(of="alga", above_per_litre=100))
    assert watch.see(ml=None, alga=500) == []
    watch.state.closed, watch.state.total_volume_ml = "end", 1000
    watch.state.span = 100
    watch.update()
    assert (watch.first["state"], watch.first["message"][:24]) == ("above", "alga is at 500 per litre")


def test_a_sudden_rise_and_a_rise_in_unknowns_are_raised_by_default():
    watch, rng = Watch(defaults=True), np.random.default_rng(0)
    assert [pair for pair in rng.poisson((20, 2), (1000, 2)).tolist() if watch.see(alga=pair[0], unknown=pair[1])] == []
    assert [watch.see(alga=100, unknown=10) for _ in range(6)][-1] == ["sudden-rise"]
    assert [watch.see(alga=12, unknown=12) for _ in range(12)][-1] == ["unknown-rise"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[alerts]]\nof = "unknown"', "either above_per_litre or rise"),
        ("[[alerts]]\nabove_per_litre = 1\nover_s = 1\nover_litres = 1", "not both"),
        ('webhook = "file:///x"', "webhook"),
    ],
)
def test_a_bad_rule_is_named(tmp_path, text, cause):
    (tmp_path / "a.toml").write_text(text)
    (problem,) = config.read(tmp_path / "a.toml", {})[1]
    assert cause in problem


def test_the_webhook_is_tried_until_it_answers_and_its_address_is_not_stored(bench, monkeypatch):
    posts, taken = [], threading.Event()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(204 if taken.is_set() else 503)
            self.end_headers()

    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, args=(0.05,), daemon=True).start()
        rule = "[[alerts]]\nabove_per_litre = 10"
        (settings := bench.folder / "a.toml").write_text(
            f'silence_s = 99\nwebhook = "http://127.0.0.1:{hook.server_port}/secret"\n{rule}'
        )
        bench.start(settings)
        camera = bench.camera()
        camera.send(message("rois", 0, *[b""] * 50, volume_ml=1000))
        camera.send(message("end", 1))
        raised = bench.alert("abundance")
        bench.alert("webhook-failed")
        taken.set()
        bench.alert("webhook-failed", "cleared")
        hook.shutdown()
    assert posts == [("/secret", raised)] * len(posts) and len(posts) > 1
    assert 'secret"' not in query(bench.data, "SELECT settings FROM starts")[0][0] + bench.log()


def test_an_alert_that_is_up_at_a_restart_is_raised_once_and_cleared_once_and_stays_acknowledged(bench):
    (settings := bench.folder / "a.toml").write_text("silence_s = 999\n[[alerts]]\nabove_per_litre = 10\nover_s = 10")
    bench.start(settings)
    camera = bench.camera()
    camera.send(message("rois", 0, *[b""] * 50, volume_ml=1000, time=0))
    camera.send(message("end", 1))
    raised = bench.alert("abundance")
    bench.until("status", lambda body: body["alerts"])
    assert bench.api("/api/acknowledge", {key: raised[key] for key in ("kind", "subject", "time")})[0] == 200
    assert bench.stop() == 0
    bench.start(settings)
    for _ in range(2):
        assert [(each["time"], each["acknowledged"]) for each in bench.until("status")["alerts"]] == [
            (raised["time"], True)
        ]
    camera.await_subscriber()
    camera.send(message("rois", 0, volume_ml=100_000, time=100, run="next"))
    camera.send(message("end", 1, run="next"))
    bench.alert("abundance", "cleared")
    assert query(bench.data, "SELECT kind, state FROM alerts") == [("abundance", "raised"), ("abundance", "cleared")]
