"""Shares the describing of crops between this process and its helpers."""

import logging
import multiprocessing
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from streamer.model.classifier import Model
from streamer.pipeline.describe import Task, describe
from streamer.pipeline.job import Description

log = logging.getLogger(__name__)
_ATTEMPTS = 3
# Batches in hand for each process: enough to keep a helper busy while a second's results are stored.
_IN_HAND = 6
# Work that this process does itself before another helper is worth its start.
_ALONE_S = 0.06

Done = Callable[[list[Description]], None]


@dataclass(slots=True)
class _Batch:
    tasks: list[Task]
    done: Done
    results: Future[list[Description]]
    helper: "_Helper | None" = None


class Describer:
    """Calls back with each batch's results, in the order the batches came. This process is one of the `workers`.

    The others start at once if `eager`. If not, each starts when those before it have not kept up.
    """

    def __init__(self, model: Model | None, workers: int, eager: bool) -> None:
        self._model, self._workers = model, workers
        self._helpers = [_Helper(model) for _ in range(workers - 1 if eager else 0)]
        self._batches: deque[_Batch] = deque()
        self._alone_s = 0.0
        for helper in self._helpers:
            helper.ready.result()

    @property
    def backed_up(self) -> bool:
        """Whether batches are waiting their turn behind the ones that are being described."""
        return len(self._batches) > len(self._helpers) + 1

    def use(self, model: Model | None) -> None:
        self.collect(wait=True)
        self._model = model

    def submit(self, tasks: list[Task], done: Done) -> None:
        while len(self._batches) >= _IN_HAND * (len(self._helpers) + 1):
            self._finish_one()
        ready = [helper for helper in self._helpers if helper.ready.done()]
        helper = min(ready, key=self._load, default=None)
        if helper and self._load(helper) < _IN_HAND:
            self._batches.append(_Batch(tasks, done, helper.submit(tasks, self._model), helper))
            return
        start = time.thread_time()
        self._batches.append(_Batch(tasks, done, self._describe_here(tasks)))
        if len(ready) == len(self._helpers) < self._workers - 1:
            self._alone_s += time.thread_time() - start
            if self._alone_s > _ALONE_S:
                self._alone_s = 0.0
                self._helpers.append(_Helper(self._model))

    def collect(self, wait: bool) -> None:
        # Rather than wait for a helper's whole queue, take it over from the far end.
        for batch in reversed(self._batches) if wait else ():
            if batch.helper and self._load(batch.helper) > 1 and batch.results.cancel():
                batch.results, batch.helper = self._describe_here(batch.tasks), None
        while self._batches and (wait or self._batches[0].results.done()):
            self._finish_one()

    def close(self) -> None:
        for helper in self._helpers:
            helper.close()

    def _describe_here(self, tasks: list[Task]) -> Future[list[Description]]:
        results: Future[list[Description]] = Future()
        results.set_result(describe(tasks, self._model))
        return results

    def _load(self, helper: "_Helper") -> int:
        return sum(batch.helper is helper and not batch.results.done() for batch in self._batches)

    def _finish_one(self) -> None:
        batch = self._batches.popleft()
        batch.done(batch.results.result())


class _Helper:
    """A process, and a thread that feeds it through a pipe.

    A process pool's semaphores would outlive a killed daemon, and so would its workers.
    """

    def __init__(self, model: Model | None) -> None:
        self._feeder = ThreadPoolExecutor(1, "helper")
        self._model: Model | None  # the one that the process has
        self._closed, self._changing = False, threading.Lock()
        self._start()
        self.ready = self.submit([], model)

    def submit(self, tasks: list[Task], model: Model | None) -> Future[list[Description]]:
        return self._feeder.submit(self._ask, pickle.dumps(tasks, protocol=5), model)

    def close(self) -> None:
        with self._changing:
            self._closed = True
            self._process.kill()
        self._feeder.shutdown(cancel_futures=True)
        self._stop()

    def _ask(self, tasks: bytes, model: Model | None) -> list[Description]:
        for _ in range(_ATTEMPTS):
            try:
                if model is not self._model:
                    self._pipe.send(model)
                    self._model = model
                self._pipe.send_bytes(tasks)
                results: list[Description] = self._pipe.recv()
                return results
            except (EOFError, OSError):
                with self._changing:
                    if self._closed:
                        raise
                    log.warning("A worker died; starting another")
                    self._stop()
                    self._start()
        raise RuntimeError(f"{_ATTEMPTS} workers in a row died on the same crops")

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._model = None
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def _stop(self) -> None:
        self._pipe.close()
        self._process.kill()
        self._process.join()


def _serve(pipe: Any) -> None:
    # The parent drains its work on Ctrl-C, and needs its helpers for that.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    model = None
    with suppress(EOFError, OSError):
        while True:
            if isinstance(work := pipe.recv(), list):
                pipe.send(describe(work, model))
            else:
                model = work
