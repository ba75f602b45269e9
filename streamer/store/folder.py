"""A data folder, open for reading."""

import shutil
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamer.base.atomic import scratch_folder
from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.classifier.labels import Labels
from streamer.counting.figures import Scheme
from streamer.store import annotations, format1, reclassified
from streamer.store.amendments import Amended
from streamer.store.cache import CACHE
from streamer.store.run import Run
from streamer.store.schema import AMONG, DATABASE, open_to_read, reading_uri, text, version_of

ORIGINAL = "original"
_MOST_ALERTS = 600  # raised and cleared


class Station(NamedTuple):
    name: str
    start: float
    end: float | None  # None while it lasts


class Folder(ExitStack):
    """Use it in a `with` block. It never changes the record, so the daemon's connection stays the only one that does.

    `model` chooses among verdicts: each run's latest reclassification by default, `original` for those given first,
    or a model's hash, which leaves the original ones where that model has not been.
    """

    def __init__(self, path: Path, model: str | None = None) -> None:
        super().__init__()
        self.path, self.model = path, model
        self._schemes: dict[str | None, Scheme] = {None: Scheme()}
        with ExitStack() as stack:
            try:
                self._open(stack)
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorname in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                    raise InputError(f"The data folder {path} is damaged: {error}.") from error
                raise
            if model not in (None, ORIGINAL) and model not in (known := self.models()):
                raise InputError(f"{path} has no results by model {model!r}. Give {', '.join([ORIGINAL, *known])}.")
            self.push(stack.pop_all())

    def _open(self, stack: ExitStack) -> None:
        root, self.db = self.path, stack.enter_context(closing(_record(self.path)))
        if version_of(self.db, root) == 1:
            root = format1.converted(self.path)
            self.db = stack.enter_context(closing(open_to_read(root / DATABASE)))
            self.db.execute("ATTACH ? AS old", (reading_uri(self.path / DATABASE),))
            self.db.execute(format1.PICTURES_VIEW)
        annotations.attach(self.db, self.path)
        self.cache, later = root / CACHE, format1.reclassified_files(root)
        self.reclassified = {} if self.model == ORIGINAL else dict(reclassified.open_all(later, stack))

    def models(self) -> list[str]:
        """The hashes that `model` may be."""
        first = [model for (model,) in self.db.execute("SELECT hash FROM models ORDER BY hash").fetchall()]
        return list(dict.fromkeys([*first, *self.reclassified]))

    def runs(self, names: Sequence[str] = (), ids: Iterable[int] | None = None) -> list[Run]:
        """In the order they began to be stored. A name is `RUN` or `SOURCE/RUN`; none means every run."""
        query = "SELECT id, source, run, open, start_time, end_time, window_s, objects FROM runs"
        chosen = (f"{query} WHERE id {AMONG}", [text(list(ids))]) if ids is not None else (query, [])
        rows = every = sorted(self.db.execute(*chosen).fetchall())
        if names:
            wanted, known = set(names), {row: {row[2], f"{row[1]}/{row[2]}"} for row in every}
            if missing := wanted.difference(*known.values()):
                some = ", ".join(row[2] for row in every[-5:]) or "none"
                raise InputError(f"{self.path} has no run {min(missing)!r}. Its latest runs are: {some}.")
            rows = [row for row in every if known[row] & wanted]
        history, recounts, run_ids = defaultdict(list), defaultdict(list), text([row[0] for row in rows])
        query = f"SELECT run_id, time, change, why FROM amendments WHERE run_id {AMONG} ORDER BY id"
        for run_id, *step in self.db.execute(query, (run_ids,)).fetchall():
            history[run_id].append(Amended.of(*step))
        for model, db in self.reclassified.items():
            for run_id, recount in reclassified.recounts(model, db, run_ids) if self.model in (None, model) else ():
                recounts[run_id].append(recount)
        return [Run(self, history[row[0]], sorted(recounts[row[0]], key=lambda r: r.time), *row) for row in rows]

    def run(self, source: str, name: str) -> Run | None:
        found = self.db.execute("SELECT id FROM runs WHERE (source, run) = (?, ?)", (source, name)).fetchone()
        return self.runs(ids=found)[0] if found else None

    def recorded_models(self) -> dict[int, list[str | None]]:
        """By run, each part's."""
        found = defaultdict(list)
        for run_id, model in self.db.execute("SELECT run_id, model FROM parts ORDER BY run_id, number").fetchall():
            found[run_id].append(model)
        return found

    def notes(self) -> dict[int, list[tuple[float, str]]]:
        """By run."""
        found = defaultdict(list)
        for run_id, time, words in self.db.execute("SELECT run_id, time, text FROM notes ORDER BY id").fetchall():
            found[run_id].append((time, words))
        return found

    def stations(self) -> list[Station]:
        marks = self.db.execute("SELECT name, time FROM stations ORDER BY id").fetchall()
        ends = [time for _, time in marks[1:]] + [None]
        return [Station(name, start, end) for (name, start), end in zip(marks, ends, strict=False) if name is not None]

    def alerts(self, only_up: bool = False) -> list[Json]:
        """The latest that were raised, the newest first, with when each was cleared and acknowledged."""
        seen = {row[:3]: row[3] for row in self.db.execute("SELECT kind, subject, raised, time FROM acknowledgements")}
        which = "WHERE id IN (SELECT max(id) FROM alerts GROUP BY kind, subject) AND state = 'raised'" * only_up
        query = f"SELECT kind, subject, state, message, time FROM alerts {which} ORDER BY id DESC LIMIT {_MOST_ALERTS}"
        cleared, found = {}, []
        for kind, subject, state, message, time in self.db.execute(query).fetchall():
            if state == "cleared":
                cleared[kind, subject] = time
            else:
                times = {"cleared": cleared.pop((kind, subject), None), "acknowledged": seen.get((kind, subject, time))}
                found.append({"kind": kind, "subject": subject, "message": message, "time": time} | times)
        return found

    def alerts_by_kind(self, start: float, end: float) -> list[tuple[str, int, float, str]]:
        """How often each kind was raised between these times of this computer's clock, and when and how it last was."""
        query = "SELECT kind, count(*), max(time), message FROM alerts WHERE state = 'raised' AND time BETWEEN ? AND ?"
        return self.db.execute(f"{query} GROUP BY kind ORDER BY 2 DESC", (start, end)).fetchall()

    def settings(self) -> Json:
        """Those that the folder was last written with."""
        row = self.db.execute("SELECT settings FROM starts ORDER BY id DESC LIMIT 1").fetchone()
        return dict(msgspec.json.decode(row[0])) if row else {}

    def software(self) -> str:
        """The versions that made the counts."""
        versions = self.db.execute("SELECT DISTINCT software FROM starts ORDER BY 1").fetchall()
        return "streamer " + ", ".join(version for (version,) in versions)

    def labels(self, model: str) -> Labels:
        for db in (self.db, *self.reclassified.values()):
            if found := db.execute("SELECT labels FROM models WHERE hash = ?", (model,)).fetchone():
                return msgspec.json.decode(found[0], type=Labels)
        raise InputError(f"{self.path} does not have the classes of model {model}.")

    def scheme(self, model: str | None) -> Scheme:
        """A model's classes, with those of the latest groups that suit it."""
        if model not in self._schemes:
            self._schemes[model] = Scheme.of(self.labels(str(model)), self.settings().get("groups", {}))
        return self._schemes[model]


def _record(folder: Path) -> sqlite3.Connection:
    if not (folder / DATABASE).is_file():
        raise InputError(f"{folder} is not a data folder: it has no {DATABASE}.")
    return open_to_read(folder / DATABASE)


def backup(folder: Path, target: Path) -> None:
    """Copy a folder into a new data folder, in the format that it has. Each database is copied as of one moment."""
    if (target / DATABASE).exists():
        raise InputError(f"{target} already holds a data folder. Give a new name.")
    _record(folder).close()
    # The main file goes last, so that it holds whatever the others refer to, and its presence means all is there.
    kept = (path for pattern in ("**/*.db", "models/*", f"{CACHE}/*") for path in folder.glob(pattern))
    files = [path for path in kept if not any(name.startswith(".") for name in path.relative_to(folder).parts)]
    files = [*sorted(set(files) - {folder / DATABASE}), folder / DATABASE]
    target.mkdir(parents=True, exist_ok=True)
    with scratch_folder(target) as scratch:
        for number, path in enumerate(files):
            if path.suffix != ".db":
                shutil.copyfile(path, scratch / str(number))
                continue
            with closing(open_to_read(path)) as source, closing(sqlite3.connect(scratch / str(number))) as copy:
                source.backup(copy)
        for number, path in enumerate(files):
            (place := target / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            (scratch / str(number)).replace(place)
