"""Builds the published messages from the engine's output."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import msgspec

from streamer import __version__
from streamer.base.config import Casts
from streamer.base.errors import InputError
from streamer.base.records import UNKNOWN, Json, Organism
from streamer.base.wire import VERSION
from streamer.classifier.labels import Labels
from streamer.counting.changes import ClosedWindow
from streamer.counting.correction import Correction
from streamer.counting.figures import Scheme, report
from streamer.counting.state import Part, RunState

if TYPE_CHECKING:
    # Readers of a data folder use this module too, and need no classifier.
    from streamer.counting.recorder import Output


def names_like(pattern: str, names: Iterable[str]) -> list[str]:
    """In any case. `*` matches any text, and a bracket only itself."""
    wanted = pattern.casefold().replace("[", "[[]")
    return [name for name in names if fnmatchcase(name.casefold(), wanted)]


def expand_groups(groups: Mapping[str, Sequence[str]], classes: Sequence[str]) -> dict[str, list[str]]:
    """Each group's classes. `*` matches any text, and a leading `!` takes classes out again."""
    expanded: dict[str, list[str]] = {}
    for group, patterns in groups.items():
        members: list[str] = []
        for pattern in patterns:
            found = names_like(pattern.removeprefix("!"), classes)
            if not found:
                raise InputError(f"groups.{group}: the model has no class like {pattern!r}.")
            members = [name for name in members if name not in found] + ([] if pattern.startswith("!") else found)
        expanded[group] = members
    return expanded


class Messages:
    """`labels_of` finds the classes of a model that counted an earlier part."""

    def __init__(
        self, labels: Labels | None, groups: Mapping[str, Sequence[str]], labels_of: Callable[[str], Labels | None]
    ) -> None:
        self._labels_of = labels_of
        self._schemes: dict[str | None, Scheme] = {None: Scheme()}
        expanded = expand_groups(groups, labels.classes if labels else [])
        if labels:
            self._schemes[labels.hash] = scheme_of(labels, expanded)

    def totals(self, output: "Output", casts: Casts) -> list[Json]:
        """Put every total that changed in the batch, to be stored, and return the final ones."""
        batch = output.batch
        for key, state in batch.states.items():
            for number in range(1, len(state.parts) + 1):
                # Earlier parts change only when a gap is filled or the run's volume is learned.
                if number == len(state.parts) or state.closed or (key, number) in output.finished:
                    batch.counts[key, number] = self.counts(state, number, casts)
        return [batch.counts[part] for part in dict.fromkeys(output.finished) if batch.counts[part]["final"]]

    def publications(self, output: "Output", open_runs: Sequence[RunState], casts: Casts) -> list[tuple[str, Json]]:
        """Closed windows, final totals, then the totals of every open run."""
        batch = output.batch
        found = [("window", self.window(batch.states[closed.run], closed)) for closed in batch.windows]
        found += [("counts", body) for body in self.totals(output, casts)]
        for state in open_runs:
            part = (state.source, state.run), len(state.parts)
            found.append(("counts", batch.counts.get(part) or self.counts(state, len(state.parts), casts)))
        return found

    def counts(self, state: RunState, number: int, casts: Casts) -> Json:
        part, last = state.parts[number - 1], number == len(state.parts)
        closed = state.closed if last else "model"
        body = _identity(state, number, part.settings) | {"time": state.windows.time, "final": closed is not None}
        body |= report(part.tally, self.scheme(part.model), state.frame_ml, part.misfit)
        if closed:
            body["closed"] = closed
            if part.profile:
                body["profile"] = list(self._profile(state, part, casts))
        return body

    def window(self, state: RunState, closed: ClosedWindow) -> Json:
        window, part = closed.window, state.parts[closed.part - 1]
        sensors = {name: round(value, 6) for name, value in window.means().items()}
        lat, lon = window.position or (None, None)
        return (
            _identity(state, closed.part, closed.settings)
            | {"time": window.end, "start": window.start, "end": window.end, "final": True, "partial": window.partial}
            | {"depth_m": sensors.pop("depth_m", None), "lat": lat, "lon": lon, "sensors": sensors}
            | report(window.tally, self.scheme(part.model), state.frame_ml, part.misfit)
        )

    def _profile(self, state: RunState, part: Part, casts: Casts) -> Iterator[Json]:
        scheme = self.scheme(part.model)
        for cast, direction, top, bottom, tally in part.profile.rows(casts) if part.profile else ():
            body = report(tally, scheme, state.frame_ml, part.misfit)
            kept = ("frames", "volume_ml", "objects", "per_litre", "per_litre_95", "classes", "groups", "reason")
            place = {"cast": cast, "direction": direction, "top_m": top, "bottom_m": bottom}
            yield place | {key: body[key] for key in kept if key in body}

    def scheme(self, model: str | None) -> Scheme:
        if model not in self._schemes:
            labels = self._labels_of(str(model))
            if labels is None:
                raise InputError(f"The data folder has counts by model {model}, but not that model's classes.")
            self._schemes[model] = scheme_of(labels, {})
        return self._schemes[model]


def objects_message(organisms: Sequence[Organism]) -> Json:
    first = organisms[0]
    identity = {"v": VERSION, "source": first.source, "run": first.run, "frame": first.frame, "time": first.time}
    return identity | {"objects": [organism._asdict() for organism in organisms]}


def scheme_of(labels: Labels, groups: Mapping[str, Sequence[str]]) -> Scheme:
    correction = Correction(labels.confusion, labels.prior) if labels.confusion else None
    return Scheme(labels.hash, [*labels.classes, UNKNOWN], groups, correction)


def _identity(state: RunState, part: int, settings: Json) -> Json:
    names = {"v": VERSION, "source": state.source, "run": state.run, "part": part}
    return names | {"software": __version__, "settings": msgspec.to_builtins(settings)}
