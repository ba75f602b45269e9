"""Stored crops through another model. It only reads the folder's own database, so the daemon may go on writing."""

import sqlite3
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec
from tqdm import tqdm

from streamer import __version__
from streamer.base.records import Json
from streamer.base.tasks import TaskRunner
from streamer.base.wire import VERSION
from streamer.classifier.model import Model
from streamer.counting.changes import Batch
from streamer.counting.messages import Messages
from streamer.counting.state import Part
from streamer.store import reclassified, recount, results, verdicts
from streamer.store.folder import ORIGINAL, Folder
from streamer.store.recount import Missing, Recounter
from streamer.store.run import Run
from streamer.store.schema import migrate, text
from streamer.store.tasks import Pictures, classify, judge
from streamer.store.writer import lock

# A power cut may lose the last verdicts, which are then made again.
_PRAGMAS = ("page_size = 8192", "journal_mode = WAL", "synchronous = NORMAL", f"journal_size_limit = {64 * 2**20}")


def reclassify(
    path: Path,
    model: Model,
    names: Sequence[str] = (),
    missing: Missing = "keep",
    workers: int = 1,
    dask: str | None = None,
) -> Generator[Json, None, None]:
    """Each run's summary, once its new results are the ones that are read. It goes on from where it was stopped."""
    with ExitStack() as stack:
        folder = stack.enter_context(Folder(path))
        runs = {run.id: run for run in folder.runs(names, besides=model.hash)}
        file = path / reclassified.RECLASSIFIED / f"{model.hash}.db"
        db = stack.enter_context(_writing(file))
        job = _Job(db, folder, model, missing)
        pool = stack.enter_context(TaskRunner(model, workers, dask, path))
        total = sum(part.objects for run in runs.values() for part in run.parts)
        bar = stack.enter_context(tqdm(None, "Reclassifying", total, False, unit="object", disable=None, delay=0.5))
        count, passed, classified = len(runs), 0, 0

        def tasks() -> Iterator[Pictures]:
            for run_id in list(runs):
                run = runs[run_id]
                if job.is_done(run):
                    yield Pictures([], sum(part.objects for part in run.parts), run_id)
                    continue
                yield from (Pictures(*batch) for batch in verdicts.unseen(db, run, model))
                yield Pictures([], ends=run_id)

        def left() -> float:
            """Objects that needed no work say nothing of how long the others will take."""
            return (waiting := max(total - passed, 0)) / max(waiting + classified, 1) if classified else 0

        for rows, task in pool.map(judge, tasks(), left):
            verdicts.keep(db, rows)
            passed, classified = passed + task.objects, classified + len(rows)
            bar.update(task.objects)
            if task.ends is not None:
                summary = job.finish(runs.pop(task.ends))
                bar.clear()
                yield summary | {"runs_done": count - len(runs), "runs": count}


@contextmanager
def _writing(file: Path) -> Iterator[sqlite3.Connection]:
    file.parent.mkdir(exist_ok=True)
    busy = f"Another streamer is reclassifying {file.parents[1]} with this model. Let it finish."
    with closing(lock(file.parent, file.stem, busy)), closing(sqlite3.connect(file, timeout=20)) as db:
        for pragma in _PRAGMAS:
            db.execute(f"PRAGMA {pragma}")
        migrate(db, file, reclassified.MIGRATIONS)
        yield db


class _Job:
    def __init__(self, db: sqlite3.Connection, folder: Folder, model: Model, missing: Missing) -> None:
        self._db, self._folder, self._model, self._missing = db, folder, model, missing
        self._messages = Messages(model.labels, {}, folder.labels)
        # A ship's clock may have been set back since the last time, and this one must still be the latest.
        self._time = max(time.time(), folder.reclassified_at + 1e-3)
        with db:
            db.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (model.hash, text(model.labels)))
            start = self._time, __version__, text({"model": model.hash, "missing": missing})
            self._start_id = db.execute("INSERT INTO starts VALUES (NULL, ?, ?, ?)", start).lastrowid or 0
        with Folder(folder.path, ORIGINAL) as first, Folder(folder.path, model.hash) as own:
            originals = {run.id: run.parts for run in first.runs()}
            self._whole = {r.id for r in own.runs() if r.recount and r.recount.covered == len(originals.get(r.id, ()))}
        self._its_own = {
            run_id for run_id, parts in originals.items() if all(p.model == model.hash and not p.misfit for p in parts)
        }

    def is_done(self, run: Run) -> bool:
        return run.id in self._its_own or self._earlier_summary(run) is not None

    def finish(self, run: Run) -> Json:
        if summary := self._earlier_summary(run):
            with self._db:
                self._db.execute("UPDATE recounts SET time = ? WHERE run_id = ?", (self._time, run.id))
            return summary
        if run.id in self._its_own:
            objects = sum(part.objects for part in run.parts)
            summary = self._summary(run, objects, objects, 0, {})
            with self._db:
                self._record(run, 0, [], summary)
            return summary
        if run.open:
            # It has had time to grow, or to have its part closed by the swap to this model.
            run = next(each for each in self._folder.runs(besides=self._model.hash) if each.id == run.id)
            for pictures, _ in verdicts.unseen(self._db, run, self._model):
                verdicts.keep(self._db, classify(self._model, pictures))
        return self._recount(run)

    def _recount(self, run: Run) -> Json:
        db, model, parts = self._db, self._model, run.state.parts
        # The part that this model is still counting live is left to grow.
        growing = not run.state.closed and verdicts.counted_by(run, len(parts), model)
        plan = recount.plan(db, run, model, len(parts) - growing, self._missing)
        objects = sum(sum(part.tally.counts.values()) for part in parts)
        if not plan.changes_anything:
            with db:
                db.execute("DELETE FROM recounts WHERE run_id = ?", (run.id,))
            return self._summary(run, objects, objects - plan.reasons.total(), 0, plan.reasons)
        with db:
            for table in ("parts", "windows", "pools", "layers"):
                db.execute(f"DELETE FROM {table} WHERE run_id = ?", (run.id,))
            # It must have the id that it has in the folder.
            db.execute(
                "INSERT OR IGNORE INTO runs (id, source, run, open, window_s, state) VALUES (?, ?, ?, 0, ?, '')",
                (run.id, run.source, run.name, run.window_s),
            )
            recounter = Recounter(db, run, model, plan, self._start_id)
            state, key = recounter.write(), (run.source, run.name)
            counts = {(key, n): self._messages.counts(state, n, "all") for n in range(1, len(state.parts) + 1)}
            results.write(db, Batch({key: state}, counts), self._start_id)
            for earlier in {part.model for part in state.parts if part.model} - {model.hash}:
                db.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (earlier, text(self._folder.labels(earlier))))
            summary = self._summary(run, objects, objects - plan.reasons.total(), recounter.changed, plan.reasons)
            summary |= {"misfit": plan.misfit, "growing": not state.closed and not growing}
            added = run.recount.parts - run.recount.covered if run.recount else 0
            self._record(run, plan.parts - added, state.parts, summary)
        return summary

    def _record(self, run: Run, covered: int, parts: Sequence[Part], summary: Json) -> None:
        objects = sum(sum(part.tally.counts.values()) for part in parts)
        processed = sum(part.tally.frames["processed"] for part in parts)
        self._db.execute(
            "INSERT OR REPLACE INTO recounts VALUES (?, ?, ?, ?, ?, ?, ?)",
            (run.id, self._time, covered, len(parts), objects, processed, text(summary)),
        )

    def _summary(self, run: Run, objects: int, recounted: int, changed: int, kept: Mapping[str, int]) -> Json:
        (pictured,) = self._folder.db.execute(
            "SELECT count(*) FROM objects JOIN pictures ON object_id = id WHERE run_id = ?", (run.id,)
        ).fetchone()
        pictured = min(pictured, objects)
        return (
            {"v": VERSION, "source": run.source, "run": run.name, "model": self._model.hash, "objects": objects}
            | {"with_picture": pictured, "picture_share": round(pictured / objects, 6) if objects else None}
            | {"recounted": recounted, "changed": changed, "kept": {why: n for why, n in kept.items() if n}}
            | {"missing": self._missing, "misfit": None, "growing": False}
        )

    def _earlier_summary(self, run: Run) -> Json | None:
        if run.id not in self._whole:
            return None
        (stored,) = self._db.execute("SELECT summary FROM recounts WHERE run_id = ?", (run.id,)).fetchone()
        summary: Json = msgspec.json.decode(stored)
        return summary if summary["missing"] == self._missing else None
