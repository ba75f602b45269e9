"""The one pool of worker processes, and ways to spread work over it or over any other executor."""

import logging
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from streamer.base.errors import InputError

log = logging.getLogger(__name__)
T = TypeVar("T")

_ATTEMPTS = 3
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")


class Shared(Generic[T]):
    """An argument that many tasks have, such as the model. A worker is sent it once, and its tasks get `value`."""

    def __init__(self, value: T) -> None:
        self.value = value


class WorkerDiedError(Exception):
    """A worker took its task's result with it."""


def cores() -> int:
    """Those that this process may use."""
    return min(64, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def start_python(arguments: list[str], niceness: int, **options: Any) -> "subprocess.Popen[bytes]":
    """Ctrl-C in the terminal is for the parent, which may need its children to finish."""
    flags = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    flags |= getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0) * bool(niceness)
    own = {name: value for name, value in os.environ.items() if name not in ("NOTIFY_SOCKET", "JOURNAL_STREAM")}
    options |= {"env": own | _ONE_THREAD} | ({"process_group": 0} if os.name == "posix" else {})
    process = subprocess.Popen([sys.executable, "-P", *arguments], creationflags=flags, **options)
    if sys.platform != "win32":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, process.pid, os.getpriority(os.PRIO_PROCESS, 0) + niceness)
    return process


def with_retries(attempt: Callable[[], T]) -> T:
    for _ in range(_ATTEMPTS):
        try:
            return attempt()
        except WorkerDiedError:
            log.warning("A worker died; its work is done again")
    raise InputError(f"{_ATTEMPTS} workers in a row died on the same work. Is there too little memory?")


class WorkerPool(Executor):
    """Processes that are fed through pipes. One that dies is replaced, and its task is done again.

    The standard library's pool breaks when a worker dies, and its workers and semaphores outlive a killed parent.
    """

    def __init__(self, niceness: int = 0) -> None:
        self._niceness = niceness
        self._tasks: SimpleQueue[tuple[Future[Any], tuple[Any, ...]] | None] = SimpleQueue()
        self._workers: list[_Worker] = []

    @property
    def started(self) -> int:
        return len(self._workers)

    @property
    def ready(self) -> int:
        return sum(worker.ready.is_set() for worker in self._workers)

    def add_worker(self, *warm_up: Any) -> threading.Event:
        """`warm_up` is a function and its arguments. The event is set once it has run and the worker takes tasks."""
        self._workers.append(worker := _Worker(self._niceness))
        threading.Thread(target=self._feed, args=(worker, warm_up), name="worker", daemon=True).start()
        return worker.ready

    def submit(self, function: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        future: Future[T] = Future()
        self._tasks.put((future, (partial(function, **named) if named else function, *arguments)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Stop at once. Tasks that are not done fail."""
        for worker in self._workers:
            self._tasks.put(None)
            worker.close()

    def _feed(self, worker: "_Worker", warm_up: tuple[Any, ...]) -> None:
        # Whatever is wrong will show in the first task.
        with suppress(Exception):
            worker.call(warm_up)
        worker.ready.set()
        for future, task in iter(self._tasks.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(with_retries(partial(worker.call, task)))
                except Exception as error:
                    future.set_exception(error)


class _Worker:
    _shared: Shared[Any]  # the one that the process has

    def __init__(self, niceness: int) -> None:
        self.ready, self._niceness, self._closed = threading.Event(), niceness, False
        self._changing = threading.Lock()
        self._start()

    def call(self, task: tuple[Any, ...]) -> Any:
        shared = next((each for each in task if isinstance(each, Shared)), self._shared)
        new = () if shared is self._shared else (shared.value,)
        message = pickle.dumps((new, [... if each is shared else each for each in task]), 5)
        try:
            assert self._process.stdin and self._process.stdout
            self._process.stdin.write(message)
            self._process.stdin.flush()
            result, error = pickle.load(self._process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError) as cause:
            with self._changing:
                if self._closed:
                    raise OSError("the workers have been stopped") from cause
                self._stop()
                self._start()
            raise WorkerDiedError from cause
        self._shared = shared
        if error:
            raise error
        return result

    def close(self) -> None:
        with self._changing:
            self._closed = True
            self._stop()

    def _start(self) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = start_python(["-m", __name__, *sys.path], self._niceness, **pipes)
        self._shared = Shared(None)

    def _stop(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:
            pass


def in_order(futures: Iterable[Future[T]], ahead: Callable[[], int]) -> Iterator[T]:
    """Each future's result. The next ones are asked for, and so submitted, only while fewer than `ahead` wait."""
    waiting: deque[Future[T]] = deque()
    remaining, error = iter(futures), None
    while True:
        try:
            while not error and len(waiting) < ahead() and (future := next(remaining, None)):
                waiting.append(future)
        except InputError as bad_input:
            error = bad_input  # what came before a bad file counts, as it does without workers
        if not waiting:
            break
        yield waiting.popleft().result()
    if error:
        raise error


def finished(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future


def _serve() -> None:
    """What a worker runs. Its parent's death closes the pipe, and a thread that watches for that ends it."""
    sys.path[:] = sys.argv[1:]
    shared: Any = None
    answers, tasks = os.fdopen(os.dup(1), "wb"), SimpleQueue[Any]()
    os.dup2(2, 1)

    def listen() -> None:
        try:
            while True:
                tasks.put(pickle.load(sys.stdin.buffer))
        except EOFError:
            pass
        except Exception:
            traceback.print_exc()
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    for new, task in iter(tasks.get, None):
        shared = new[0] if new else shared
        function, *arguments = [shared if each is ... else each for each in task] or [int]
        try:
            answer: tuple[Any, Exception | None] = function(*arguments), None
        except Exception as error:
            error.add_note(traceback.format_exc())
            answer = None, error
        with suppress(BrokenPipeError):
            pickle.dump(answer, answers, 5)
            answers.flush()


if __name__ == "__main__":
    _serve()
