"""Spreads work over processes."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import cv2
from joblib import Parallel, cpu_count, delayed
from tqdm import tqdm

T = TypeVar("T")


def each(
    function: Callable[..., T], jobs: Sequence[tuple[Any, ...]], workers: int | None, title: str, unit: str
) -> Iterator[T]:
    """The results in the order of the jobs. By default there is a worker for each core."""
    # joblib replaces a worker whose memory has grown, as it does from describing to fitting. No job is lost.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs were given", UserWarning)
    pool = Parallel(max(1, min(workers or cpu_count(), len(jobs))), return_as="generator", max_nbytes=None)
    results = pool(delayed(_on_one_thread)(function, *job) for job in jobs)
    yield from tqdm(results, title, len(jobs), unit=unit, disable=None, leave=False)


def _on_one_thread(function: Callable[..., T], *arguments: Any) -> T:
    cv2.setNumThreads(1)
    return function(*arguments)
