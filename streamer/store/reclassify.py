"""Stored crops through another model. It only adds verdicts, in a file of their own, so the daemon may go on writing.

The quota gives up the oldest pictures of the commonest classes, so those that are left are no fair sample, and neither
are the windows that lost none. A run therefore keeps its earlier verdicts up to its last window with a picture gone.
"""

import dataclasses
import sqlite3
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal

from streamer.base.pixel_size import PixelSize
from streamer.base.progress import progress_bar
from streamer.base.records import Json
from streamer.base.tasks import TaskRunner
from streamer.base.wire import VERSION
from streamer.classifier.model import Model
from streamer.counting.ranges import Ranges
from streamer.store import reclassified, schema
from streamer.store.folder import Folder
from streamer.store.pictures import stored_crops
from streamer.store.reclassified import RECLASSIFIED, Recount
from streamer.store.run import Run
from streamer.store.schema import AMONG, IN_SEGMENT, SIGHTINGS, Segment, insert, lock, open_to_write, read_water, text
from streamer.store.tasks import CropBatch, judge
from streamer.store.writer import upgrade

# What to do where pictures are gone: keep the earlier results, or count those objects as unknown.
Missing = Literal["keep", "unknown"]

_PICTURES_GONE = "pictures are gone from this stretch"
_NOT_STORED = "the disk failed, and not all of this stretch was stored"
_BATCH, _BATCH_BYTES = 256, 2**23


def reclassify(
    path: Path,
    model: Model,
    names: Sequence[str] = (),
    missing: Missing = "keep",
    workers: int = 1,
    dask: str | None = None,
) -> Generator[Json, None, None]:
    """Each run's summary, once its new results are the ones that are read. It goes on from where it was stopped."""
    upgrade(path)
    with ExitStack() as stack:
        with Folder(path) as folder:
            folder.runs(names)
        (path / RECLASSIFIED).mkdir(exist_ok=True)
        busy = f"Another streamer is reclassifying {path} with this model. Let it finish."
        stack.enter_context(closing(lock(path / RECLASSIFIED, model.hash, busy)))
        # A power cut may lose the last verdicts, which are then made again.
        file = path / RECLASSIFIED / f"{model.hash}.db"
        db = stack.enter_context(closing(open_to_write(file, reclassified.TABLES, "NORMAL")))
        with db:
            insert(db, "models", [(model.hash, text(model.labels))])
        runs = stack.enter_context(Folder(path)).runs(names)
        # A ship's clock may have been set back since the last time, and this one must still be the latest.
        now = max([time.time(), *(recount.time + 1e-3 for run in runs for recount in run.recounts)])
        plans = {run.id: _Plan(db, run, model, missing) for run in runs}
        total, count, passed, classified = sum(run.recorded_objects for run in runs), len(runs), 0, 0
        bar = stack.enter_context(progress_bar("Reclassifying", "object", total))

        def left() -> float:
            """Objects that needed no work say nothing of how long the others will take."""
            return (waiting := max(total - passed, 0)) / max(waiting + classified, 1) if classified else 0

        tasks = (task for run_id in list(plans) for task in plans[run_id].tasks())
        for verdicts, task in stack.enter_context(TaskRunner(model, workers, dask, path)).map(judge, tasks, left):
            with db:
                insert(db, "verdicts", [schema.verdict_row(*each) for each in verdicts])
            passed, classified = passed + task.objects, classified + len(verdicts)
            bar.update(task.objects)
            if task.ends is not None:
                summary = plans.pop(task.ends).finish(now)
                bar.clear()
                yield summary | {"runs_done": count - len(plans), "runs": count}


class _Plan:
    """Which of a run's stretches the model can count."""

    def __init__(self, db: sqlite3.Connection, run: Run, model: Model, missing: Missing) -> None:
        self._db, self._model, self._missing = db, model, missing
        self._run = dataclasses.replace(run, recounts=[each for each in run.recounts if each.model != model.hash])
        self._stretches: list[tuple[int, int, bool, str | None]] = []  # number, objects, its own, why it cannot
        self._pictured, self._gone_until = 0, -1
        self._gone_at: float | None = None  # the start of the last window with a picture gone

    def tasks(self) -> Iterator[CropBatch]:
        """Batches of the pictures that the model has yet to see."""
        for segment in self._run.outline.segments:
            ids, objects = self._look_through(segment)
            batch, size = [], 0
            for crop in stored_crops(self._run.folder.db, ids):
                batch.append(crop)
                if (size := size + len(crop.data)) >= _BATCH_BYTES or len(batch) == _BATCH:
                    yield CropBatch(batch, len(batch))
                    batch, size, objects = [], 0, objects - len(batch)
            yield CropBatch(batch, objects)
        yield CropBatch([], ends=self._run.id)

    def _look_through(self, segment: Segment) -> tuple[list[int], int]:
        run, db, model = self._run, self._run.folder.db, self._model
        columns = "id, seen.water, objects.width IS NOT NULL, id IN (SELECT object_id FROM pictures)"
        query = f"SELECT {columns} FROM {SIGHTINGS} WHERE {IN_SEGMENT} AND objects.water = seen.water"
        rows = db.execute(query, (run.id, *segment.bounds)).fetchall()
        query = f"SELECT object_id FROM verdicts WHERE object_id {AMONG}"
        seen = {n for (n,) in self._db.execute(query, (text([row[0] for row in rows]),))}
        counts, wanted = Counter(row[1] for row in rows), set()
        gone = {water for n, water, had, has in rows if had and not has and n not in seen}
        for water in read_water(db, run.id, segment.first, segment.stop):
            part, scale = run.outline.parts[water.part - 1], run.amendment.scale(water.um_x)
            own = part.model == model.hash and not part.wrong_scale
            size = PixelSize(water.um_x * scale, water.um_y * scale) if water.um_x and water.um_y else None
            # A stretch of shed frames alone has no pixel size, and goes with its part.
            if not (size or water.processed):
                size = PixelSize.of(run.amendment.um_per_px or (part.settings or {}).get("um_per_px"))
            why = None if own else model.wrong_scale(size) or (_NOT_STORED if water.unstored else None)
            wanted |= set() if own or why else {water.number}
            same_window = self._gone_until == water.number - 1 >= 0 and water.start == self._gone_at
            if same_window or (water.number in gone & wanted and self._missing == "keep"):
                self._gone_until, self._gone_at = water.number, water.start
            objects = counts[water.number] + sum(n for n, _, _ in water.unstored.values())
            self._stretches.append((water.number, objects, own, why))
        self._pictured += sum(row[3] for row in rows)
        return [n for n, water, _, has in rows if has and water in wanted and n not in seen], len(rows)

    def finish(self, now: float) -> Json:
        run, model, state = self._run, self._model, self._run.outline.state
        covered, kept = Ranges(), Counter[str]()
        for number, objects, own, why in self._stretches:
            if why := why or (_PICTURES_GONE if number <= self._gone_until and not own else None):
                kept[why] += objects
            else:
                covered.add(number, number + 1)
        objects = sum(each[1] for each in self._stretches)
        recount = Recount(model.hash, now, covered, state.stretches, state.sightings)
        after = dataclasses.replace(run, recounts=[*run.recounts, recount])
        misfit = next((part.misfit for part in after.parts if part.model == model.hash and part.misfit), None)
        # Another instrument's model must not replace counts that have names.
        if misfit and _named(after) < _named(run):
            kept[misfit], misfit = objects - kept.total(), None
        stands = bool(covered.edges) and (kept.total() < objects or not objects)
        with self._db:
            self._db.execute("DELETE FROM recounts WHERE run_id = ?", (run.id,))
            insert(self._db, "recounts", [recount.row(run.id)] * stands)
        if stands:
            after.fill_cache()
        body = {"v": VERSION, "source": run.source, "run": run.name, "model": model.hash, "objects": objects}
        body |= {
            "with_picture": self._pictured,
            "picture_share": round(self._pictured / objects, 6) if objects else None,
        }
        body |= {"recounted": objects - kept.total(), "changed": _changed(run, after) if stands else 0}
        growing = not state.closed and run.outline.parts[-1].model != model.hash
        return body | {"kept": dict(+kept), "missing": self._missing, "misfit": misfit, "growing": growing}


def _named(run: Run) -> int:
    return sum(part.objects for part in run.parts if part.model and not part.misfit)


def _changed(before: Run, after: Run) -> int:
    names = ([run.counted_as(run.facts(each)) for run in (before, after)] for each in before.outline.segments)
    return sum(int((old != new).sum()) for old, new in names)
