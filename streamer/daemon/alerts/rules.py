"""Keeps every rule's standing for every source."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from streamer.base.config import Rule, Settings
from streamer.base.records import UNKNOWN, Json
from streamer.counting.facts import RunKey
from streamer.counting.tally import Tally
from streamer.counting.totals import PartTotals
from streamer.counting.windows import Window
from streamer.daemon.alerts.board import Conditions
from streamer.daemon.alerts.judge import Judge, Judgement

_DEFAULTS = Rule(rise=3), Rule(of=UNKNOWN, rise=2)
_MOST_SOURCES = 64
_WAITING = Judgement("too-little-water", "no window has closed yet")


class _Standing(NamedTuple):
    run: str | None
    finding: Judgement
    alarm: str | None  # the alert's message, which stays while there is no water to judge by


def rule_problems(rules: Sequence[Rule], classes: Sequence[str], groups: Mapping[str, object]) -> list[str]:
    known = {*classes, *groups, UNKNOWN, None}
    return [
        f"alerts: {rule.of!r} is neither a class of the model nor a group." for rule in rules if rule.of not in known
    ]


class Rules:
    """Water is pooled within one run and model. An alert belongs to the source, and so outlasts a short run."""

    def __init__(self) -> None:
        self._rules: dict[str, Rule] = {}
        self._judges: dict[RunKey, tuple[int, dict[str, Judge]]] = {}  # with the part that they judge
        self._standings: dict[str, dict[str, _Standing]] = {}  # by source and rule

    def use(self, settings: Settings) -> None:
        rules = {_title(rule): rule for rule in (*settings.alerts, *_DEFAULTS * settings.default_alerts)}
        for _, judges in self._judges.values():
            for title in [title for title in judges if rules.get(title) != self._rules[title]]:
                del judges[title]
        self._rules = rules

    def restore(self, alerts: Sequence[Json]) -> None:
        """Those that were up before a restart stand until there is water to judge by."""
        for alert, (title, rule) in product(alerts, self._rules.items()):
            if alert["kind"] == _kind(rule) and alert["subject"].endswith(f": {title}"):
                source = alert["subject"].removesuffix(f": {title}")
                self._standings.setdefault(source, {})[title] = _Standing(None, _WAITING, alert["message"])

    def update(self, part: PartTotals) -> None:
        for closed, tally, _ in part.windows:
            self._judge(part, (closed.window, tally))
        # Some instruments give their volume only at the end, after the last window has closed.
        if part.state.closed and part.state.frame_ml and (part.state.source, part.state.run) in self._judges:
            self._judge(part, None)
        self._standings = dict(list(self._standings.items())[-_MOST_SOURCES:])

    def forget(self, key: RunKey) -> None:
        self._judges.pop(key, None)

    def conditions(self) -> Conditions:
        return {
            (_kind(rule), f"{source}: {title}"): alarm
            for source, standings in self._standings.items()
            for title, rule in self._rules.items()
            if title in standings and (alarm := standings[title].alarm)
        }

    def status(self) -> list[Json]:
        found = []
        for source, standings in self._standings.items() or [(None, dict[str, _Standing]())]:
            for title, rule in self._rules.items():
                run, finding, _ = standings.get(title) or (None, _WAITING, None)
                about = {"rule": title, "of": rule.of, "source": source, "run": run}
                level = rule.above_per_litre and rule.above_per_litre / (rule.cells or 1)
                found.append(about | finding._asdict() | {"particles_per_litre": level})
        return found

    def _judge(self, part: PartTotals, window: tuple[Window, Tally] | None) -> None:
        state, key = part.state, (part.state.source, part.state.run)
        if self._judges.get(key, (0,))[0] != part.number:
            self._judges[key] = part.number, {}
        judges = self._judges[key][1]
        standings = self._standings[state.source] = self._standings.pop(state.source, {})
        for title, rule in self._rules.items():
            alarm = standings[title].alarm if title in standings else None
            if reason := _why_not(rule, part):
                finding = Judgement("cannot-judge", reason)
            elif window or title in judges:
                judge = judges[title] = judges.get(title) or Judge(rule, part.scheme)
                if window:
                    judge.add(*window)
                finding = judge.finding(state.frame_ml, alarm is not None)
            else:
                continue
            if finding.detection_limit or rule.rise:
                alarm = finding.message if finding.state == "above" else None
            standings[title] = _Standing(state.run, finding, alarm)


def _title(rule: Rule) -> str:
    pool = f" over {rule.over_s:g} s" if rule.over_s else f" over {rule.over_litres:g} L" if rule.over_litres else ""
    if rule.rise:
        return f"{rule.of or 'total'} rising {rule.rise:g}-fold{pool}"
    return f"{rule.of or 'total'} above {rule.above_per_litre:g} {'cells ' * bool(rule.cells)}per litre{pool}"


def _kind(rule: Rule) -> str:
    return "abundance" if not rule.rise else "unknown-rise" if rule.of == UNKNOWN else "sudden-rise"


def _why_not(rule: Rule, part: PartTotals) -> str | None:
    if rule.of is None:
        return None
    if part.scheme.model is None and (rule.rise or rule.of != UNKNOWN):
        return "no model is in use"
    return part.misfit or (None if part.scheme.members(rule.of) else f"this run's model has no {rule.of}")
