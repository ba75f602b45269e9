"""Processes many recordings at once. Workers count whole runs, and this process stores them in the order given."""

import re
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence

from msgspec.structs import replace

from streamer.base.config import Settings
from streamer.base.errors import InputError
from streamer.base.progress import progress_bar
from streamer.base.records import Json
from streamer.base.tasks import TaskRunner
from streamer.counting.facts import RunKey
from streamer.sources.base import Source
from streamer.sources.sensors.ports import is_live
from streamer.store.process import Keeper
from streamer.store.tasks import Counting, Recording, count

# What the engine adds to a recording's name when another recording has it.
_SUFFIX = re.compile(r"-[0-9a-f]{6}$")


def suits(sources: Sequence[Source], settings: Settings, dask: str | None) -> bool:
    """Whether to hand out whole runs."""
    live = any(source.live for source in sources) or any(map(is_live, settings.sensors.nmea + settings.sensors.tsg))
    if dask and live:
        raise InputError("--dask works on recordings and log files, not on a camera or a sensor's port.")
    # Workers stand idle while the last runs finish. Sharing each run wastes less, but keeps only about three busy.
    least = 12 if settings.workers <= 3 else 4
    return bool(dask) or (not live and settings.workers > 1 and len(sources) >= least * len(_rounds(sources)))


def count_runs(keeper: Keeper, sources: Sequence[Source], dask: str | None = None) -> Generator[Json, None, None]:
    """The same messages and the same record as from `Keeper.count`."""
    settings = keeper.settings
    context = Counting(replace(settings, workers=1), keeper.model, bool(keeper.data and settings.picture_quota_gb))
    with (
        TaskRunner(context, settings.workers, dask, keeper.data) as runner,
        progress_bar("Processing", "run", len(sources)) as bar,
    ):
        problems, begun, frames = context.sensors.problems, 0, 0
        namesakes: dict[RunKey, set[RunKey]] = defaultdict(set)
        for run in keeper.folder.runs():
            namesakes[_first_name((run.source, run.name))].add((run.source, run.name))

        def tasks(some: Sequence[Source]) -> Iterator[Recording]:
            nonlocal begun
            for source in some:
                begun, own = begun + 1, _key(source)
                yield Recording(source, {key: found for key in (own, *namesakes[own]) if (found := keeper.recall(key))})

        for some in _rounds(sources):
            for output in runner.map(count, tasks(some), lambda: 1 - begun / len(sources)):
                for key in output.changes:
                    namesakes[_first_name(key)].add(key)
                frames += output.outcomes.total()
                bar.set_postfix_str(f"{frames:,} frames", False)
                if finals := keeper.keep(output, problems):
                    bar.update()
                    bar.clear()
                yield from finals


def _rounds(sources: Sequence[Source]) -> list[list[Source]]:
    """A recording that could be stored under the same name as an earlier one must wait until that one is stored."""
    rounds: list[list[Source]] = [[]]
    keys, first_names = set[RunKey](), set[RunKey]()
    for source in sources:
        key = _key(source)
        if key in keys or key in first_names or _first_name(key) in keys:
            rounds.append([])
            keys, first_names = set(), set()
        rounds[-1].append(source)
        keys.add(key)
        first_names.add(_first_name(key))
    return rounds


def _key(source: Source) -> RunKey:
    header = source.message("end", 0).header
    return header.source, header.run


def _first_name(key: RunKey) -> RunKey:
    return key[0], _SUFFIX.sub("", key[1])
