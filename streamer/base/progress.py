"""Progress bars. They show only on a terminal, and only once the work has taken a while."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


class _Hidden:
    """Stands in for a bar, so that only a terminal pays for the import."""

    def __getattr__(self, name: str) -> Any:
        return lambda *_: None


@contextmanager
def progress_bar(title: str, unit: str, total: int | None) -> Iterator[Any]:
    if not sys.stderr.isatty():
        yield _Hidden()
        return
    from tqdm import tqdm

    with tqdm(None, title, total, leave=False, unit=unit, delay=0.5) as bar:
        yield bar


def progress(items: Iterable[T], title: str, unit: str, total: int | None = None) -> Iterator[T]:
    with progress_bar(title, unit, total or len(items)) as bar:  # type: ignore[arg-type]
        for item in items:
            yield item
            bar.update()
