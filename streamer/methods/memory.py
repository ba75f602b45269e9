"""Says before any work is done which methods would not fit in memory."""

from collections.abc import Sequence
from pathlib import Path

import psutil

from streamer.methods.catalogue import METHODS

# What one process takes whatever the method: libraries and the daemon's variants, then each image's features.
_BASE_BYTES, _IMAGE_BYTES = 500e6, 60e3
_CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_bytes() -> float:
    limits = (path.read_text().strip() for path in _CONTAINER_LIMITS if path.is_file())
    return float(min([psutil.virtual_memory().available, *(int(limit) for limit in limits if limit.isdigit())]))


def needed_bytes(name: str, images: int, pixels: int) -> float:
    """For one fold of a method, which is what one worker holds."""
    return _BASE_BYTES + pixels + _IMAGE_BYTES * images + METHODS[name].pair_bytes * images**2


def too_large(names: Sequence[str], images: int, pixels: int, free: float) -> dict[str, str]:
    """The methods that do not fit, each with the reason."""
    return {
        name: f"{name} would need {needed / 1e9:.1f} GB of memory for {images:,} images, and has {free / 1e9:.1f} GB"
        for name in names
        if (needed := needed_bytes(name, images, pixels)) > free
    }
