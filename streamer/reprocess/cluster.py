"""The same tasks on a Dask cluster. Its workers need streamer and the recordings, but never the data folder."""

import logging
import pickle
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, get_worker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from streamer import __version__
from streamer.errors import InputError
from streamer.reprocess.pool import Context, LostError, Pool, Spooled, Work, perform

log = logging.getLogger(__name__)

_CONNECT_S = 10
_PIECE_BYTES = 2**24


@contextmanager
def _while_connected() -> Iterator[None]:
    try:
        yield
    except (CancelledError, ClosedClientError, CommClosedError) as error:
        raise InputError("The Dask scheduler has gone. Once it is back, give the command again to go on.") from error


class Cluster(Pool[Context]):
    def __init__(self, context: Context, spool: Path, address: str) -> None:
        super().__init__(context, spool)
        # It logs tracebacks of its own for what is reported here in words.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        try:
            self._client = Client(address, timeout=_CONNECT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {address}, as in tcp://HOST:8786: {error}.") from error
        try:
            if not self._client.nthreads():
                log.info("Waiting for the cluster's first worker")
                self._client.wait_for_workers(1)
            self._check_versions()
            self._threads = sum(self._client.nthreads().values())
            # Scattered data would be lost with its worker. A task's result is made again.
            self._shared = self._client.submit(bytes, self._packed, pure=False)
        except BaseException:
            self.close()
            raise
        self._submitted = 0

    def close(self) -> None:
        self._client.close()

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

    def _workers(self, left: float) -> int:
        return max(1, int(self._threads))

    @_while_connected()
    def _submit(self, work: Work, task: object) -> Any:
        self._submitted += 1
        if self._submitted % 32 == 0:
            self._threads = sum(self._client.nthreads().values())
        # As bytes, or the scheduler would unpack it, and so have to open the recording itself.
        job, key = pickle.dumps((work, task)), f"streamer-{uuid.uuid4().hex}"
        return self._client.submit(_perform, self._token, self._shared, job, key=key, priority=-self._submitted)

    @_while_connected()
    def _result(self, future: Any) -> Spooled:
        try:
            worker, spooled = future.result()
        except KilledWorker as error:
            raise LostError from error
        except FileNotFoundError as error:
            raise InputError(f"A Dask worker cannot find {error.filename}. Each needs it under that path.") from error
        return spooled if isinstance(spooled, bytes) else self._fetch(worker, spooled)

    def _fetch(self, worker: str, theirs: str) -> Path:
        """None of the file is used until all is here, so a worker that dies meanwhile leaves nothing half done."""
        path = self._spool / uuid.uuid4().hex
        with path.open("wb") as file:
            while True:
                piece = self._client.run(_piece, theirs, file.tell(), workers=[worker], on_error="ignore").get(worker)
                if piece is None:
                    raise LostError
                if not file.write(piece):
                    return path


def _perform(token: str, context: bytes, job: bytes) -> tuple[str, bytes | str]:
    worker = get_worker()
    spooled = perform(token, context, Path(worker.local_directory), *pickle.loads(job))
    return worker.address, spooled if isinstance(spooled, bytes) else str(spooled)


def _piece(path: str, start: int) -> bytes:
    with Path(path).open("rb") as file:
        file.seek(start)
        piece = file.read(_PIECE_BYTES)
    if not piece:
        Path(path).unlink()
    return piece
