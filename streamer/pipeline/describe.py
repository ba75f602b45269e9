"""Measures and classifies crops, in this process or in a pool of workers."""

import logging
import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from streamer.imaging.measure import focus, measure
from streamer.model.classifier import Model
from streamer.pipeline.job import Description
from streamer.records import NO_VERDICT, Image

log = logging.getLogger(__name__)
_ATTEMPTS = 3


class Task(NamedTuple):
    crop: Image
    least_area: float = 0.0
    least_focus: float = 0.0
    classify: bool = True


Done = Callable[[list[Description]], None]


def describe(tasks: Sequence[Task], model: Model | None) -> list[Description]:
    shapes = [measure(task.crop) for task in tasks]
    sharpness = [focus(task.crop, shape) for task, shape in zip(tasks, shapes, strict=True)]
    rules = [
        "too_small" if shape.area < task.least_area else "out_of_focus" if sharp < task.least_focus else None
        for task, shape, sharp in zip(tasks, shapes, sharpness, strict=True)
    ]
    wanted = [i for i, task in enumerate(tasks) if task.classify and not rules[i]]
    verdicts = {}
    if model:
        found = model.classify([tasks[i].crop for i in wanted], [shapes[i] for i in wanted])
        verdicts = dict(zip(wanted, found, strict=True))
    return [
        Description(shape.area, shape.length, shape.width, sharpness[i], verdicts.get(i, NO_VERDICT), rules[i])
        for i, shape in enumerate(shapes)
    ]


class Describer:
    """Calls back with each batch's results, in the order the batches came. One worker means this process."""

    def __init__(self, model: Model | None, workers: int) -> None:
        self._model = model
        self._idle = deque(_Worker(model) for _ in range(workers if workers > 1 else 0))
        self._busy: deque[tuple[_Worker, list[Task], Done]] = deque()
        # Wait for the workers now, and not while frames are queueing.
        for _ in range(len(self._idle)):
            self.submit([], lambda descriptions: None)
        self.collect(wait=True)

    def use(self, model: Model | None) -> None:
        self.collect(wait=True)
        self._model = model
        for worker in self._idle:
            worker.send(model)

    def submit(self, tasks: list[Task], done: Done) -> None:
        if not self._idle and not self._busy:
            done(describe(tasks, self._model))
            return
        if not self._idle:
            self._finish_one()
        worker = self._idle.popleft()
        worker.send(tasks)
        self._busy.append((worker, tasks, done))

    def collect(self, wait: bool) -> None:
        while self._busy and (wait or self._busy[0][0].pipe.poll()):
            self._finish_one()

    def close(self) -> None:
        for worker in (*self._idle, *(busy[0] for busy in self._busy)):
            worker.stop()

    def _finish_one(self) -> None:
        worker, tasks, done = self._busy.popleft()
        for _ in range(_ATTEMPTS):
            try:
                results = worker.pipe.recv()
            except (EOFError, OSError):
                log.warning("A worker died; starting another")
                worker.stop()
                worker = _Worker(self._model)
                worker.send(tasks)
            else:
                self._idle.append(worker)
                done(results)
                return
        worker.stop()
        raise RuntimeError(f"{_ATTEMPTS} workers in a row died on the same crops")


class _Worker:
    """A pipe and no locks: a pool's semaphores would outlive a killed daemon, and so would its workers."""

    def __init__(self, model: Model | None) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, model), daemon=True)
        self._process.start()
        theirs.close()

    def send(self, work: list[Task] | Model | None) -> None:
        # A dead worker shows when its answer is read.
        with suppress(OSError):
            self.pipe.send(work)

    def stop(self) -> None:
        self.pipe.close()
        self._process.kill()
        self._process.join()


def _serve(pipe: Any, model: Model | None) -> None:
    # The parent drains its work on Ctrl-C, and needs its workers for that.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, OSError):
        while True:
            if isinstance(work := pipe.recv(), list):
                pipe.send(describe(work, model))
            else:
                model = work
