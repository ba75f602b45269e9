"""Runs long tasks on this computer's cores or on Dask, and gives their results in the order of the tasks.

A task's results wait in a file once they are large, so a long one costs disk and not memory.
"""

import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from typing import Any, Generic, TypeVar

from streamer.base.atomic import scratch_folder
from streamer.base.errors import InputError
from streamer.base.workers import Shared, WorkerPool

Context = TypeVar("Context")
Task = TypeVar("Task")
Item = TypeVar("Item")

_AHEAD_EACH = 4
_IN_MEMORY_BYTES = 2**22
# Workers take half a second or more to start, so less work than this is sooner done without them.
_JUDGE_AFTER_S, _WORTH_S = 0.2, 2.0


class TaskRunner(ExitStack, Generic[Context]):
    """`context` is what all tasks share, such as the model. Large results wait within `folder`."""

    def __init__(self, context: Context, workers: int, dask: str | None, folder: Path | None) -> None:
        super().__init__()
        self._context, self._workers, self._began = Shared(context), workers, time.monotonic()
        with ExitStack() as stack:
            self._spool = stack.enter_context(scratch_folder(folder))
            self._pool = stack.enter_context(_cluster(dask, self._spool) if dask else WorkerPool())
            self.push(stack.pop_all())

    def map(
        self, work: Callable[[Context, Task], Iterable[Item]], tasks: Iterator[Task], left: Callable[[], float]
    ) -> Iterator[Item]:
        """`left` tells what share of all the work is yet to be begun. This process does it until there are workers."""
        ahead: deque[Future[bytes | Path]] = deque()

        def hand_out() -> None:
            self._start_workers(work, left())
            while len(ahead) < _AHEAD_EACH * self._pool.ready and (task := next(tasks, None)) is not None:
                ahead.append(self._pool.submit(spooled, self._spool, work, self._context, task))

        while True:
            hand_out()
            if ahead:
                items: Iterable[Item] = _unspool(ahead.popleft().result())
            elif (own := next(tasks, None)) is not None:
                items = work(self._context.value, own)
            else:
                return
            for item in items:
                yield item
                hand_out()

    def _start_workers(self, work: object, left: float) -> None:
        spent = time.monotonic() - self._began
        if not self._pool.started and spent > _JUDGE_AFTER_S and spent * left > _WORTH_S * (1 - left):
            for _ in range(self._workers if self._workers > 1 else 0):
                self._pool.add_worker(_load, work, self._context)


def spooled(spool: Path, work: Callable[[Any, Any], Iterable[Any]], context: Any, task: Any) -> bytes | Path:
    """A task's pickled results, or the file that holds them."""
    path, held = spool / uuid.uuid4().hex, BytesIO()
    items = iter(work(context, task))
    for item in items:
        pickle.dump(item, held)
        if held.tell() > _IN_MEMORY_BYTES:
            break
    else:
        return held.getvalue()
    try:
        with path.open("wb") as file:
            file.write(held.getvalue())
            for item in items:
                pickle.dump(item, file)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path


def _load(*arguments: object) -> None:
    """Unpickling them is the work."""


def _unspool(results: bytes | Path) -> Iterator[Any]:
    size = len(results) if isinstance(results, bytes) else results.stat().st_size
    with BytesIO(results) if isinstance(results, bytes) else results.open("rb") as file:
        while file.tell() < size:
            yield pickle.load(file)
    if isinstance(results, Path):
        results.unlink()


def _cluster(address: str, spool: Path) -> Any:
    try:
        from streamer.base.cluster import Cluster
    except ImportError as error:
        raise InputError('--dask needs Dask. In streamer\'s folder, run: pip install ".[dask]"') from error
    return Cluster(address, spool)
