"""Chooses who does the work."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from streamer.errors import InputError
from streamer.reprocess.pool import Context, Pool, Processes


@contextmanager
def pool_of(context: Context, workers: int, dask: str | None, spool: Path | None) -> Iterator[Pool[Context]]:
    """`spool` must be under the caller's lock, since what a killed command left there is cleared away."""
    if spool:
        shutil.rmtree(spool, ignore_errors=True)
        spool.mkdir(mode=0o700)
    else:
        spool = Path(tempfile.mkdtemp(prefix="streamer-"))
    try:
        with closing(_cluster(context, spool, dask) if dask else Processes(context, spool, workers)) as pool:
            yield pool
    finally:
        shutil.rmtree(spool, ignore_errors=True)


def _cluster(context: Context, spool: Path, address: str) -> Pool[Context]:
    try:
        from streamer.reprocess.cluster import Cluster
    except ImportError as error:
        raise InputError('--dask needs Dask. In streamer\'s folder, run: pip install ".[dask]"') from error
    return Cluster(context, spool, address)
