"""A data folder, open for reading."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamer.abundance.report import Scheme
from streamer.errors import InputError
from streamer.model.labels import Labels
from streamer.pipeline.messages import expand_groups, scheme_of
from streamer.records import Json
from streamer.results.amendment import combined
from streamer.results.run import Run, StoredPart
from streamer.store import reader


class Station(NamedTuple):
    name: str
    start: float
    end: float | None  # None while it lasts


class Folder:
    """Use it in a `with` block. No read holds a transaction open for long, so a live daemon is not hindered.

    `model` chooses among results: each run's latest reclassification by default, `original` for those counted first,
    or a model's hash. Query a run's `windows`, `pools`, `layers` and `objects` on `run.db`, where they follow that
    choice under their plain names, with no prefix. `Folder.db` always holds the original ones.
    """

    def __init__(self, path: Path, model: str | None = None) -> None:
        self.path, self.model, self._resources = path, model, ExitStack()
        self.db = self._resources.enter_context(reader.connect(path))
        self._schemes: dict[str | None, Scheme] = {None: Scheme()}

    def __enter__(self) -> "Folder":
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    def runs(self, names: Sequence[str] = ()) -> list[Run]:
        """In the order they began to be stored. A name is `RUN` or `SOURCE/RUN`; none means every run."""
        parts, changes = defaultdict(list), defaultdict(list)
        rows = self.db.execute(
            "SELECT id, source, run, open, start_time, end_time, window_s, frame_ml FROM runs ORDER BY id"
        ).fetchall()
        for run_id, *part in self.db.execute("SELECT run_id, part, model, misfit, objects FROM parts ORDER BY 1, 2"):
            parts[run_id].append(StoredPart(*part))
        for run_id, change in self.db.execute("SELECT run_id, change FROM amendments ORDER BY id"):
            changes[run_id].append(change)
        runs = [Run(self.db, self.scheme, parts[row[0]], combined(changes[row[0]]), *row) for row in rows]
        known = {name for run in runs for name in run.names}
        if missing := [name for name in names if name not in known]:
            some = ", ".join(run.name for run in runs[-5:]) or "none"
            raise InputError(f"{self.path} has no run {missing[0]!r}. Its latest runs are: {some}.")
        return [run for run in runs if not names or set(names) & set(run.names)]

    def stations(self) -> list[Station]:
        marks = self.db.execute("SELECT name, time FROM stations ORDER BY id").fetchall()
        ends = [time for _, time in marks[1:]] + [None]
        return [Station(name, start, end) for (name, start), end in zip(marks, ends, strict=False) if name is not None]

    def settings(self) -> Json:
        """Those that the folder was last written with."""
        row = self.db.execute("SELECT settings FROM starts ORDER BY id DESC LIMIT 1").fetchone()
        return dict(msgspec.json.decode(row[0])) if row else {}

    def labels(self, model: str) -> Labels:
        (found,) = self.db.execute("SELECT labels FROM models WHERE hash = ?", (model,)).fetchone()
        return msgspec.json.decode(found, type=Labels)

    def scheme(self, model: str | None) -> Scheme:
        """A model's classes, with those of the latest groups that suit it."""
        if model not in self._schemes:
            labels, groups = self.labels(str(model)), dict[str, list[str]]()
            for name, patterns in self.settings().get("groups", {}).items():
                with suppress(InputError):
                    groups |= expand_groups({name: patterns}, labels.classes)
            self._schemes[model] = scheme_of(labels, groups)
        return self._schemes[model]
