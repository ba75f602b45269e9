"""Shares the describing of crops between this process and its helpers."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from streamer.base.workers import Shared, WorkerPool, finished
from streamer.classifier.model import Model
from streamer.counting.describe import CROPS_AT_ONCE, Task, describe
from streamer.counting.job import Description

# A batch should take no longer than this, and a helper's queue than that, or a slow model would add to the lag.
_BATCH_S, _QUEUE_S = 0.3, 0.6
# Batches in hand for each helper: enough to keep it busy while a second's results are collected.
_MOST_IN_HAND = 6
# Work that this process does itself before another helper is worth its start.
_ALONE_S = 0.06

Done = Callable[[list[Description]], None]


@dataclass(slots=True)
class _Request:
    tasks: list[Task]
    done: Done
    results: Future[tuple[list[Description], float]]


class Describer:
    """Calls back with each batch's results, in the order the batches came. This process is one of the `workers`.

    The others start at once if `eager`. If not, each starts when those before it have not kept up.
    """

    def __init__(self, model: Model | None, workers: int, eager: bool) -> None:
        self._workers, self._pool, self._alone_s = workers, WorkerPool(), 0.0
        self._requests: deque[_Request] = deque()
        self.use(model)
        for ready in [self._pool.add_worker(_timed, [], self._model) for _ in range(workers - 1 if eager else 0)]:
            ready.wait()

    @property
    def backed_up(self) -> bool:
        """Whether batches are waiting their turn behind the ones that are being described."""
        return len(self._requests) > self._pool.started + 1

    def use(self, model: Model | None) -> None:
        self.collect(wait=True)
        self._model, self.batch_size, self._in_hand = Shared(model), 1, 1

    def submit(self, tasks: list[Task], done: Done) -> None:
        pool = self._pool
        while len(self._requests) >= self._in_hand * (pool.started + 1):
            self._finish_one()
        if self._load() < self._in_hand * pool.ready:
            self._requests.append(_Request(tasks, done, pool.submit(_timed, tasks, self._model)))
            return
        self._requests.append(_Request(tasks, done, finished(results := _timed(tasks, self._model.value))))
        if pool.ready == pool.started < self._workers - 1:
            self._alone_s += results[1]
            if self._alone_s > _ALONE_S:
                self._alone_s = 0.0
                pool.add_worker(_timed, [], self._model)

    def collect(self, wait: bool) -> None:
        # Rather than wait for the helpers' whole queue, take it over from the far end.
        for request in reversed(self._requests) if wait else ():
            if self._load() > self._pool.ready and request.results.cancel():
                request.results = finished(_timed(request.tasks, self._model.value))
        while self._requests and (wait or self._requests[0].results.done()):
            self._finish_one()

    def close(self) -> None:
        self._pool.shutdown()

    def _load(self) -> int:
        return sum(not request.results.done() for request in self._requests)

    def _finish_one(self) -> None:
        request = self._requests.popleft()
        descriptions, seconds = request.results.result()
        self.batch_size = max(1, min(CROPS_AT_ONCE, int(_BATCH_S * len(descriptions) / seconds)))
        self._in_hand = max(1, min(_MOST_IN_HAND, int(_QUEUE_S / seconds)))
        request.done(descriptions)


def _timed(tasks: list[Task], model: Model | None) -> tuple[list[Description], float]:
    start = time.perf_counter()
    return describe(tasks, model), time.perf_counter() - start + 1e-9
