"""Shares the describing of crops between this process and its helpers."""

import logging
import multiprocessing
import pickle
import signal
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from streamer.model.classifier import Model
from streamer.pipeline.describe import Task, describe
from streamer.pipeline.job import Description

log = logging.getLogger(__name__)
_ATTEMPTS = 3
# Batches in hand for each process: enough to keep a helper busy while a second's results are stored.
_IN_HAND = 6

Done = Callable[[list[Description]], None]


class _Batch(NamedTuple):
    results: Future[list[Description]]
    done: Done
    helper: "_Helper | None"


class Describer:
    """Calls back with each batch's results, in the order the batches came. This process is one of the `workers`."""

    def __init__(self, model: Model | None, workers: int) -> None:
        self._model = model
        self._helpers = [_Helper() for _ in range(workers - 1)]
        self._batches: deque[_Batch] = deque()
        # Wait for the helpers now, and not while frames are queueing.
        for ready in [helper.submit([], model) for helper in self._helpers]:
            ready.result()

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
        helper = min(self._helpers, key=self._load, default=None)
        if helper and self._load(helper) < _IN_HAND:
            self._batches.append(_Batch(helper.submit(tasks, self._model), done, helper))
        else:
            here: Future[list[Description]] = Future()
            here.set_result(describe(tasks, self._model))
            self._batches.append(_Batch(here, done, None))

    def collect(self, wait: bool) -> None:
        while self._batches and (wait or self._batches[0].results.done()):
            self._finish_one()

    def close(self) -> None:
        for helper in self._helpers:
            helper.close()

    def _load(self, helper: "_Helper") -> int:
        return sum(batch.helper is helper and not batch.results.done() for batch in self._batches)

    def _finish_one(self) -> None:
        results, done, _ = self._batches.popleft()
        done(results.result())


class _Helper:
    """A process, and a thread that feeds it through a pipe.

    A process pool's semaphores would outlive a killed daemon, and so would its workers.
    """

    def __init__(self) -> None:
        self._feeder = ThreadPoolExecutor(1, "helper")
        self._model: Model | None  # the one that the process has
        self._start()

    def submit(self, tasks: list[Task], model: Model | None) -> Future[list[Description]]:
        return self._feeder.submit(self._ask, pickle.dumps(tasks, protocol=5), model)

    def close(self) -> None:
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
