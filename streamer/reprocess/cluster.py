"""The same tasks on a Dask cluster. Its workers need streamer and the recordings, but never the data folder."""

import asyncio
import logging
import uuid
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, get_worker

from streamer import __version__
from streamer.errors import InputError
from streamer.reprocess.pool import Context, LostError, Pool, Spooled, Work, perform

log = logging.getLogger(__name__)

_CONNECT_S = 10
_PIECE_BYTES = 2**24


class Cluster(Pool[Context]):
    def __init__(self, context: Context, spool: Path, address: str) -> None:
        super().__init__(context, spool)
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

    def _submit(self, work: Work, task: object) -> Any:
        self._submitted += 1
        if self._submitted % 32 == 0:
            self._threads = sum(self._client.nthreads().values())
        job = _Job(self._token, work, task)
        return self._client.submit(job, self._shared, key=f"streamer-{uuid.uuid4().hex}", priority=-self._submitted)

    def _result(self, future: Any) -> Spooled:
        try:
            worker, spooled = future.result()
        except KilledWorker as error:
            raise LostError from error
        except asyncio.CancelledError as error:
            raise ConnectionError("the Dask scheduler has gone. Give the command again to go on") from error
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


class _Job:
    """Dask looks through a task's arguments for keys, but leaves a callable alone."""

    def __init__(self, token: str, work: Work, task: object) -> None:
        self._token, self._work, self._task = token, work, task

    def __call__(self, context: bytes) -> tuple[str, bytes | str]:
        worker = get_worker()
        spooled = perform(self._token, context, Path(worker.local_directory), self._work, self._task)
        return worker.address, spooled if isinstance(spooled, bytes) else str(spooled)


def _piece(path: str, start: int) -> bytes:
    with Path(path).open("rb") as file:
        file.seek(start)
        piece = file.read(_PIECE_BYTES)
    if not piece:
        Path(path).unlink()
    return piece
