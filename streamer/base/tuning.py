"""Sets up the process for a command. The Python interface leaves its host's process alone."""

import atexit
import ctypes
import gc
import os
import sys
from functools import cache
from typing import Any

# The GNU C library's numbers for these settings, and the most that it allows for the second.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 32 * 2**20


def tune_process() -> None:
    # A BLAS thread for every core would spin beside the pipeline, and slows training whenever a core is busy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The pipeline makes many small records and no cycles, and at exit nothing is worth collecting.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    # Otherwise each frame's memory goes back to the system, and the next frame faults it in page by page.
    if mallopt := _from_glibc("mallopt"):
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES)


def release_memory() -> None:
    """Give back what a burst of frames took, which would otherwise be kept for good."""
    if trim := _from_glibc("malloc_trim"):
        trim(0)


@cache
def _from_glibc(name: str) -> Any:
    return getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None
