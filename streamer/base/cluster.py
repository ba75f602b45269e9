"""An executor on a Dask cluster. Its workers need streamer and the recordings, but never the data folder."""

import logging
import pickle
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, get_worker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from streamer import __version__
from streamer.base.errors import InputError
from streamer.base.workers import Shared, WorkerDiedError, with_retries

log = logging.getLogger(__name__)

_CONNECT_S = 10
_PIECE_BYTES = 2**24
_MOST_AWAITED = 256
_own = threading.local()


class Cluster(ThreadPoolExecutor):
    """A task is given its worker's own folder in place of `spool`. If it returns a file, that is fetched into it."""

    started = True

    def __init__(self, address: str, spool: Path) -> None:
        super().__init__(_MOST_AWAITED, "dask")
        # It logs tracebacks of its own for what is reported here in words.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        try:
            self._client = Client(address, timeout=_CONNECT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {address}, as in tcp://HOST:8786: {error}.") from error
        self._spool, self._order = spool, count(1)
        self._sent: dict[Shared[Any], Any] = {}
        try:
            if not self._client.nthreads():
                log.info("Waiting for the cluster's first worker")
                self._client.wait_for_workers(1)
            self._check_versions()
            self.ready = sum(self._client.nthreads().values())
        except BaseException:
            self.shutdown()
            raise

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        shared = next(each for each in arguments if isinstance(each, Shared))
        if shared not in self._sent:
            # Scattered data would be lost with its worker. A task's result is made again.
            self._sent[shared] = self._client.submit(bytes, pickle.dumps(shared.value), pure=False)
        # As bytes, or the scheduler would unpack it, and so have to open the recording itself.
        job = pickle.dumps([function, *(... if a is shared else Path if a is self._spool else a for a in arguments)])
        return super().submit(with_retries, partial(self._call, self._sent[shared], job, next(self._order)))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        self._client.close()
        super().shutdown(wait, cancel_futures=True)

    def _check_versions(self) -> None:
        def installed() -> str:
            # Defined here, it is sent whole, and so runs where streamer is not installed.
            try:
                import streamer
            except ImportError:
                return "no streamer"
            return f"streamer {streamer.__version__}"

        for worker, found in self._client.run(installed, on_error="ignore").items():
            if found != f"streamer {__version__}":
                raise InputError(f"The Dask worker {worker} has {found}. Install streamer {__version__} on each.")

    def _call(self, shared: Any, job: bytes, number: int) -> Any:
        try:
            if number % 32 == 0:
                self.ready = max(1, sum(self._client.nthreads().values()))
            options = {"key": f"streamer-{uuid.uuid4().hex}", "priority": -number}
            worker, result = self._client.submit(_perform, f"of {shared.key}", shared, job, **options).result()
            return self._fetch(worker, result) if isinstance(result, str) else result
        except KilledWorker as error:
            raise WorkerDiedError from error
        except FileNotFoundError as error:
            raise InputError(f"A Dask worker cannot find {error.filename}. Each needs it under that path.") from error
        except (CancelledError, ClosedClientError, CommClosedError) as error:
            raise InputError("The Dask scheduler has gone. Once it is back, give the command again.") from error

    def _fetch(self, worker: str, theirs: str) -> Path:
        """None of the file is used until all is here, so a worker that dies meanwhile leaves nothing half done."""
        path = self._spool / uuid.uuid4().hex
        with path.open("wb") as file:
            while True:
                piece = self._client.run(_piece, theirs, file.tell(), workers=[worker], on_error="ignore").get(worker)
                if piece is None:
                    raise WorkerDiedError
                if not file.write(piece):
                    return path


def _perform(token: str, shared: bytes, job: bytes) -> tuple[str, Any]:
    """Each of a worker's threads unpacks what is shared once."""
    if getattr(_own, "token", None) != token:
        _own.shared, _own.token = pickle.loads(shared), token
    worker, (function, *arguments) = get_worker(), pickle.loads(job)
    folder = Path(worker.local_directory)
    result = function(*(_own.shared if a is ... else folder if a is Path else a for a in arguments))
    return worker.address, str(result) if isinstance(result, Path) else result


def _piece(path: str, start: int) -> bytes:
    with Path(path).open("rb") as file:
        file.seek(start)
        piece = file.read(_PIECE_BYTES)
    if not piece:
        Path(path).unlink()
    return piece
