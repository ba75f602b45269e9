"""Checks that a recording which is counted again has the settings that its stored run has."""

import math
from typing import Any

from streamer.base.config import Instrument, stated
from streamer.base.errors import InputError
from streamer.base.overrides import Overrides
from streamer.base.wire import Header
from streamer.counting.facts import COUNTING_SETTINGS, RunMemory, counting_settings

_AMENDABLE = ("volume_ml", "um_per_px", "dilution")


def clock_for(memory: RunMemory, instrument: Instrument) -> Overrides:
    """The stored run's clock stands, unless the operator states one."""
    own = instrument.date is not None or instrument.utc_offset is not None
    return Overrides(instrument, None if own else memory.state.clock_shift_s)


def check_settings(memory: RunMemory, header: Header, model: str | None, instrument: Instrument) -> None:
    """Or the stored result would be printed as if the new settings had made it."""
    name, parts = memory.state.run, [part for part in memory.parts if part.settings is not None]
    if not parts:
        return
    if model not in (models := [*(part.model for part in parts), *memory.revised.get("model", ())]):
        raise InputError(
            f"The data folder has {name} as counted by {f'model {models[-1]}' if models[-1] else 'no model'}."
            " Give the same --model to fill its gaps, or use `streamer reclassify` for another."
        )
    given, recorded = stated(header), [part.settings or {} for part in parts]
    for setting in _AMENDABLE:
        known = [*(each.get(setting) for each in recorded), *memory.revised.get(setting, ())]
        # A live source may learn these only at the end of its run.
        learned = None in known and getattr(instrument, setting) is None
        if not (learned or header.volumeless or any(_same(given.get(setting), value) for value in known)):
            raise _differs(name, setting, known[-1], "`streamer amend` to correct it")
    if counting_settings(given) not in map(counting_settings, recorded):
        differing = (each for each in COUNTING_SETTINGS if not _same(given.get(each), recorded[-1].get(each)))
        setting = next(differing, "um_per_px")
        cure = "a new --data folder to count it otherwise, which neither `amend` nor `reclassify` can do"
        raise _differs(name, setting, recorded[-1].get(setting), cure)


def check_time(memory: RunMemory, header: Header, instrument: Instrument) -> None:
    """For a frame that the run holds already."""
    first, last = memory.state.windows.extent or (-math.inf, math.inf)
    if (instrument.date or instrument.utc_offset is not None) and not first - 10 <= (header.time or first) <= last:
        raise InputError(
            f"The data folder has {memory.state.run} at another time than --date and --utc-offset give."
            " Give the same ones to fill its gaps, or use `streamer amend` to correct its clock."
        )


def _same(given: Any, known: Any) -> bool:
    if isinstance(given, tuple) and isinstance(known, tuple | list):
        return len(given) == len(known) and all(map(_same, given, known))
    numbers = all(type(value) in (int, float) for value in (given, known))
    return math.isclose(given, known, rel_tol=1e-4) if numbers else bool(given == known)


def _differs(run: str, setting: str, value: Any, cure: str) -> InputError:
    flag = f"--{setting.replace('_', '-')}"
    was = f"no {flag}" if value is None else f"{flag} {value}"
    return InputError(f"The data folder has {run} with {was}. Give the same to fill its gaps, or use {cure}.")
