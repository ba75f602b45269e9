"""Keeps every rule's standing for every source."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from streamer.base.config import Rule, Settings
from streamer.base.records import UNKNOWN, Json
from streamer.counting.changes import Batch, RunKey
from streamer.counting.figures import Scheme
from streamer.counting.state import Part, RunState
from streamer.counting.windows import Window
from streamer.daemon.alerts.board import Conditions
from streamer.daemon.alerts.judge import Finding, Judge

_DEFAULTS = Rule(rise=3), Rule(of=UNKNOWN, rise=2)
_MOST_SOURCES = 64
_WAITING = Finding("too-little-water", "no window has closed yet")


class _Standing(NamedTuple):
    run: str
    finding: Finding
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

    def update(self, batch: Batch, open_runs: Collection[RunKey], scheme: Callable[[str | None], Scheme]) -> None:
        for key, number, window, _ in batch.windows:
            self._judge(batch.states[key], number, window, scheme)
        for key, state in batch.states.items():
            # Some instruments give their volume only at the end, after the last window has closed.
            if state.closed and state.frame_ml and key in self._judges:
                self._judge(state, self._judges[key][0], None, scheme)
        self._judges = {key: judges for key, judges in self._judges.items() if key in open_runs}
        self._standings = dict(list(self._standings.items())[-_MOST_SOURCES:])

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

    def _judge(
        self, state: RunState, number: int, window: Window | None, scheme: Callable[[str | None], Scheme]
    ) -> None:
        key, part = (state.source, state.run), state.parts[number - 1]
        if self._judges.get(key, (0,))[0] != number:
            self._judges[key] = number, {}
        judges = self._judges[key][1]
        standings = self._standings[state.source] = self._standings.pop(state.source, {})
        for title, rule in self._rules.items():
            alarm = standings[title].alarm if title in standings else None
            members = _members(rule, scheme(part.model))
            if reason := _why_not(rule, part, members):
                finding = Finding("cannot-judge", reason)
            elif window or title in judges:
                judge = judges[title] = judges.get(title) or Judge(rule, members)
                if window:
                    judge.add(window)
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


def _members(rule: Rule, scheme: Scheme) -> set[str]:
    if rule.of is None:
        return set(scheme.classes)
    return {rule.of} if rule.of in scheme.classes else set(scheme.groups.get(rule.of, ()))


def _why_not(rule: Rule, part: Part, members: Collection[str]) -> str | None:
    if rule.of is None:
        return None
    if part.model is None and (rule.rise or rule.of != UNKNOWN):
        return "no model is in use"
    return part.misfit or (None if members else f"this run's model has no {rule.of}")
