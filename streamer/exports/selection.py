"""The part of a data folder that a choice names."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamer.base.errors import InputError
from streamer.counting.figures import Scheme
from streamer.counting.messages import names_like
from streamer.counting.windows import Window
from streamer.exports.metadata import Metadata
from streamer.store.folder import Folder
from streamer.store.query import Choice
from streamer.store.run import Run, StoredPart
from streamer.store.schema import text

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def iso(time: float) -> str:
    return (EPOCH + timedelta(seconds=time)).isoformat(timespec="milliseconds")[:-6].removesuffix(".000") + "Z"


class Stretch(NamedTuple):
    """The windows of one run that start between two times."""

    run: Run
    start: float
    end: float
    station: str | None = None

    @property
    def whole(self) -> bool:
        return self.run.stretches(self.start, self.end) == [(-math.inf, math.inf)]

    def within(self, start: float, end: float) -> "Stretch":
        return self._replace(start=max(self.start, start), end=min(self.end, end))

    def windows(self) -> Iterator[tuple[StoredPart, Window]]:
        """Those with frames, in time order."""
        return (found for found in self.run.windows(self.start, self.end) if found[1].tally.span)

    def pieces(self, longest_s: float = math.inf) -> Iterator[tuple[StoredPart, Window]]:
        """The same frames in fewer pieces, without their layers and in no order."""
        run, settled = self.run, math.inf
        if run.open and run.extent:
            # A live run's newest pools go on growing, while its windows are read as they stood at one moment.
            last = run.state.windows.open
            settled = last.start + run.amendment.shift_s if last else run.extent[1] - run.window_s
            settled = min(settled, run.extent[1] - run.window_s)
            yield from self.within(settled, math.inf).windows()
        yield from (found for found in run.pools(self.start, min(self.end, settled), longest_s) if found[1].tally.span)


def _hold(run: Run) -> None:
    """Reading a run's state fixes the moment at which it is exported."""
    if len(run.state.parts) != len(run.parts):
        raise InputError(f"Another model began to count {run.name} during the export. Export it again.")


class Selection:
    def __init__(self, folder: Folder, choice: Choice, metadata: Metadata) -> None:
        self.folder, self.choice, self.metadata = folder, choice, metadata
        self.notes: dict[str, None] = {}
        self.runs = folder.runs(choice.runs)
        for run in self.runs:
            if run.open:
                _hold(run)
        marks = sorted(folder.stations(), key=lambda station: station.start)
        ends = [*(station.start for station in marks[1:]), math.inf]
        # All of time, as (start, name): a station, or the passage between two.
        self._timeline: list[tuple[float, str | None]] = [(-math.inf, None)]
        for station, end in zip(marks, ends, strict=False):
            self._timeline.append((station.start, station.name))
            if station.end is not None and station.start <= station.end < end:
                self._timeline.append((station.end, None))
        known = dict.fromkeys(station.name for station in marks)
        if missing := [name for name in choice.stations if name not in known]:
            some = ", ".join(list(known)[-10:]) or "none"
            raise InputError(f"{folder.path} has no station {missing[0]!r}. Its latest stations are: {some}.")
        self.schemes = {part.model: folder.scheme(part.model) for run in self.runs for part in run.parts}
        self._classes = self._chosen_classes()
        if len(self.schemes) > 1:
            models = ", ".join(model or "none" for model in self.schemes)
            self.note(f"These runs were counted by different models ({models}), whose counts are kept apart.")

    def note(self, words: str) -> None:
        self.notes[words] = None

    def nothing(self) -> InputError:
        extents = [run.extent for run in self.runs if run.extent]
        if not extents:
            return InputError(f"{self.folder.path} has no frames to export.")
        first, last = min(start for start, _ in extents), max(end for _, end in extents)
        return InputError(f"No frames lie in this choice. The runs go from {iso(first)} to {iso(last)}.")

    def stretches(self, at_stations: bool = False) -> Iterator[Stretch]:
        """Run by run. They are cut where a station starts or ends if that is asked for, or stations were chosen."""
        choice = self.choice
        timeline = self._timeline if at_stations or choice.stations else self._timeline[:1]
        ends = [*(start for start, _ in timeline[1:]), math.inf]
        for run in self.runs:
            if run.extent is None:
                self.note(f"{run.name} is left out: it has no frame with a time.")
                continue
            for (start, station), end in zip(timeline, ends, strict=True):
                stretch = Stretch(run, start, end, station).within(choice.start, choice.end)
                overlaps = max(stretch.start, run.extent[0]) < min(stretch.end, run.extent[1])
                if overlaps and (not choice.stations or station in choice.stations):
                    _hold(run)
                    yield stretch
            if not run.open:
                # A cruise may have thousands of runs, and each one's state is large.
                vars(run).pop("state", None)

    def stations_at(self, run: Run, times: Iterable[float]) -> list[str | None]:
        """As in the counts, a whole window lies at the station where it starts."""
        shift, starts = run.amendment.shift_s, [start for start, _ in self._timeline]
        windows = ((time - shift) // run.window_s * run.window_s + shift for time in times)
        return [self._timeline[bisect_right(starts, start) - 1][1] for start in windows]

    def wants(self, name: str) -> bool:
        return not self.choice.classes or name in self._classes

    def counted_as(self, scheme: Scheme) -> set[str]:
        """The chosen classes, and the members of the chosen groups."""
        members = (name for group, names in scheme.groups.items() if self.wants(group) for name in names)
        return {*filter(self.wants, scheme.classes), *members}

    @cached_property
    def person_labels(self) -> list[str]:
        rows = self.folder.db.execute("SELECT DISTINCT label FROM current_labels ORDER BY 1").fetchall()
        return [label for (label,) in rows]

    @cached_property
    def labelled_windows(self) -> dict[int, list[int]]:
        """By run, the numbers of the windows in which a person has labelled an object."""
        found: dict[int, list[int]] = {}
        query = "SELECT DISTINCT run_id, window FROM labels CROSS JOIN objects ON id = object_id"
        for run_id, number in self.folder.db.execute(query).fetchall():
            found.setdefault(run_id, []).append(number)
        return found

    @cached_property
    def software(self) -> str:
        """The versions that made the counts."""
        versions = self.folder.db.execute("SELECT DISTINCT software FROM starts ORDER BY 1").fetchall()
        return "streamer " + ", ".join(version for (version,) in versions)

    def provenance(self, run: Run, part: StoredPart) -> dict[str, str | None]:
        settings = run.state.parts[part.number - 1].settings | {"window_s": run.window_s}
        amendment = msgspec.to_builtins(run.amendment)
        return {
            "model": part.model,
            "software": self.software,
            "settings": text(settings),
            "amendments": text(amendment) if amendment else None,
        }

    def _chosen_classes(self) -> set[str]:
        if not self.choice.classes:
            return set()
        known = {name for scheme in self.schemes.values() for name in (*scheme.classes, *scheme.groups)}
        known.update(self.person_labels)
        chosen: set[str] = set()
        for pattern in self.choice.classes:
            found = set(names_like(pattern, known))
            if not found:
                raise InputError(f"These runs have no class like {pattern!r}. They have: {', '.join(sorted(known))}.")
            chosen |= found
        return chosen


@contextmanager
def select(path: Path, choice: Choice, metadata: Metadata | None = None) -> Iterator[Selection]:
    with Folder(path, choice.model) as folder:
        yield Selection(folder, choice, metadata or Metadata())
