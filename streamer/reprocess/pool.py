"""Runs tasks in other processes, and gives their results in the order of the tasks, whoever did them.

A task's results wait in a file once they are large, so a long one costs disk and not memory.
"""

import logging
import multiprocessing
import os
import pickle
import signal
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, Generic, TypeVar

from streamer.errors import InputError

log = logging.getLogger(__name__)

Context = TypeVar("Context")
Task = TypeVar("Task")
Item = TypeVar("Item")
# A task's pickled results, or the file that holds them.
Spooled = bytes | Path
Work = Callable[[Any, Any], Iterable[Any]]

_ATTEMPTS = 3
_AHEAD_EACH = 4
_IN_MEMORY_BYTES = 2**22
# Workers take half a second or more to start, so less work than this is sooner done without them.
_JUDGE_AFTER_S, _WORTH_S = 0.2, 2.0
_own = threading.local()


class LostError(Exception):
    """The worker died, and took a task's results with it."""


def cores() -> int:
    """Those that this process may use."""
    return min(64, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


class Pool(ABC, Generic[Context]):
    """`context` is what all tasks share, such as the model. `spool` is an empty folder."""

    def __init__(self, context: Context, spool: Path) -> None:
        self._context, self._spool = context, spool
        self._token, self._packed = uuid.uuid4().hex, pickle.dumps(context)

    def map(
        self, work: Callable[[Context, Task], Iterable[Item]], tasks: Iterator[Task], left: Callable[[], float]
    ) -> Iterator[Item]:
        """Every task's results. `left` tells what share of all the work is yet to be begun.

        This process does the tasks itself until there are workers.
        """
        ahead: deque[tuple[Task, Any]] = deque()

        def hand_out() -> None:
            while len(ahead) < _AHEAD_EACH * self._workers(left()) and (task := next(tasks, None)) is not None:
                ahead.append((task, self._submit(work, task)))

        while True:
            hand_out()
            if ahead:
                items: Iterable[Item] = _unspool(self._wait(work, *ahead.popleft()))
            elif (own := next(tasks, None)) is not None:
                items = work(self._context, own)
            else:
                return
            for item in items:
                yield item
                hand_out()

    def _wait(self, work: Work, task: object, future: Any) -> Spooled:
        for _ in range(_ATTEMPTS):
            try:
                return self._result(future)
            except LostError:
                log.warning("A worker died; its work is done again")
                future = self._submit(work, task)
        raise InputError(f"{_ATTEMPTS} workers in a row died on the same work. Is there too little memory?")

    @abstractmethod
    def close(self) -> None:
        """Stop at once, whatever is under way."""

    @abstractmethod
    def _workers(self, left: float) -> int:
        """How many are ready."""

    @abstractmethod
    def _submit(self, work: Work, task: object) -> Any: ...

    @abstractmethod
    def _result(self, future: Any) -> Spooled: ...


class Processes(Pool[Context]):
    """Workers on this computer, started only once enough work is seen to be left. One worker is this process."""

    def __init__(self, context: Context, spool: Path, workers: int) -> None:
        super().__init__(context, spool)
        self._count, self._began = workers, time.monotonic()
        self._executor: ProcessPoolExecutor | None = None
        self._starting: list[Future[Spooled]] = []

    def close(self) -> None:
        if self._executor:
            self._lifeline.close()
            self._executor.shutdown(cancel_futures=True)
            self._watched.close()
            self._executor = None

    def _workers(self, left: float) -> int:
        spent = time.monotonic() - self._began
        if not self._executor and self._count > 1 and spent > _JUDGE_AFTER_S and spent * left > _WORTH_S * (1 - left):
            self._starting = [self._submit(_warm_up, None) for _ in range(self._count)]
        return self._count * any(future.done() for future in self._starting)

    def _submit(self, work: Work, task: object) -> Future[Spooled]:
        packed = self._spool / "context"
        if self._executor:
            with suppress(BrokenProcessPool):
                return self._executor.submit(perform, self._token, packed, self._spool, work, task)
        self.close()
        packed.write_bytes(self._packed)
        spawn = multiprocessing.get_context("spawn")
        self._watched, self._lifeline = spawn.Pipe(duplex=False)
        self._executor = ProcessPoolExecutor(self._count, spawn, _live_while, (self._watched,))
        return self._submit(work, task)

    def _result(self, future: Future[Spooled]) -> Spooled:
        try:
            return future.result()
        except BrokenProcessPool as error:
            raise LostError from error


def perform(token: str, context: bytes | Path, spool: Path, work: Work, task: object) -> Spooled:
    """What a worker does. Each of its threads unpacks the context once."""
    if getattr(_own, "token", None) != token:
        _own.context, _own.token = pickle.loads(context if isinstance(context, bytes) else context.read_bytes()), token
    path, held = spool / uuid.uuid4().hex, BytesIO()
    items = iter(work(_own.context, task))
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


def _unspool(spooled: Spooled) -> Iterator[Any]:
    size = len(spooled) if isinstance(spooled, bytes) else spooled.stat().st_size
    with BytesIO(spooled) if isinstance(spooled, bytes) else spooled.open("rb") as file:
        while file.tell() < size:
            yield pickle.load(file)
    if isinstance(spooled, Path):
        spooled.unlink()


def _warm_up(context: object, task: None) -> list[None]:
    return []


def _live_while(lifeline: Any) -> None:
    """End this worker when the parent closes its end of the pipe, as it also does by being killed."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
