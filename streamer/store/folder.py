"""A data folder, open for reading."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.classifier.labels import Labels
from streamer.counting.figures import Scheme
from streamer.counting.messages import expand_groups, scheme_of
from streamer.store import reader, reclassified
from streamer.store.amendment import combined
from streamer.store.run import Run, StoredPart

ORIGINAL = "original"


class Station(NamedTuple):
    name: str
    start: float
    end: float | None  # None while it lasts


class Folder:
    """Use it in a `with` block. No read holds a transaction open for long, so a live daemon is not hindered.

    `model` chooses among results: each run's latest reclassification by default, `original` for those counted first,
    or a model's hash, which gives the original results of the runs that it has not recounted. Query a run's `parts`,
    `windows`, `pools`, `layers` and `objects` on `run.db`, where they follow that choice under their plain names,
    with no prefix. `Folder.db` always holds the original ones.
    """

    def __init__(self, path: Path, model: str | None = None) -> None:
        self.path, self.model = path, model
        with ExitStack() as stack:
            self.db = stack.enter_context(reader.connect(path))
            self._files = [] if model == ORIGINAL else stack.enter_context(reclassified.open_all(path))
            if model not in (None, ORIGINAL) and model not in (known := self.models()):
                raise InputError(f"{path} has no results by model {model!r}. Give {', '.join([ORIGINAL, *known])}.")
            self._resources = stack.pop_all()
        self._schemes: dict[str | None, Scheme] = {None: Scheme()}

    def __enter__(self) -> "Folder":
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    @property
    def reclassified_at(self) -> float:
        return self._files[0].time if self._files else 0.0

    def models(self) -> list[str]:
        """The hashes that `model` may be."""
        first = [model for (model,) in self.db.execute("SELECT hash FROM models ORDER BY rowid").fetchall()]
        return list(dict.fromkeys([*first, *(file.model for file in reversed(self._files))]))

    def runs(self, names: Sequence[str] = (), besides: str | None = None) -> list[Run]:
        """In the order they began to be stored. A name is `RUN` or `SOURCE/RUN`; none means every run.

        Recounts by the model `besides` are passed over.
        """
        rows = self.db.execute(
            "SELECT id, source, run, open, start_time, end_time, window_s, frame_ml FROM runs ORDER BY id"
        ).fetchall()
        changes = defaultdict(list)
        for run_id, change in self.db.execute("SELECT run_id, change FROM amendments ORDER BY id"):
            changes[run_id].append(change)
        files = [file for file in self._files if self.model in (None, file.model) and file.model != besides]
        recounts = reclassified.latest(self.db, files) if files else {}
        parts = {db: _parts(db) for db in {self.db, *(recount.file.db for recount in recounts.values())}}
        runs = []
        for row in rows:
            db, own, recount = self.db, parts[self.db][row[0]], recounts.get(row[0])
            if recount and recount.covered:
                later = [StoredPart(n, *part[1:]) for n, part in enumerate(own[recount.covered :], recount.parts + 1)]
                db, own = recount.file.joined, parts[recount.file.db][row[0]] + later
            runs.append(Run(db, self.scheme, own, combined(changes[row[0]]), recount, *row))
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
        for db in (self.db, *(file.db for file in self._files)):
            if found := db.execute("SELECT labels FROM models WHERE hash = ?", (model,)).fetchone():
                return msgspec.json.decode(found[0], type=Labels)
        raise InputError(f"{self.path} does not have the classes of model {model}.")

    def scheme(self, model: str | None) -> Scheme:
        """A model's classes, with those of the latest groups that suit it."""
        if model not in self._schemes:
            labels, groups = self.labels(str(model)), dict[str, list[str]]()
            for name, patterns in self.settings().get("groups", {}).items():
                with suppress(InputError):
                    groups |= expand_groups({name: patterns}, labels.classes)
            self._schemes[model] = scheme_of(labels, groups)
        return self._schemes[model]


def _parts(db: sqlite3.Connection) -> defaultdict[int, list[StoredPart]]:
    parts = defaultdict(list)
    for row in db.execute("SELECT run_id, part, model, misfit, objects FROM parts ORDER BY 1, 2"):
        parts[row[0]].append(StoredPart._make(row[1:]))
    return parts
