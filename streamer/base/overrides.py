"""Lays what the operator said over what a header says. `feed`, `run` and `process` share it."""

import datetime
import math
from typing import Any

from streamer.base.config import Instrument, Optics, stated
from streamer.base.wire import Header

_DAY_S = 86_400
_EPOCH = datetime.date(1970, 1, 1)


class Overrides:
    """For one run. `shift_s` moves its clock to UTC, and is fixed by its first frame."""

    def __init__(self, instrument: Instrument, shift_s: float | None = None) -> None:
        self._instrument = instrument
        self._values = {name: value for name, value in stated(instrument).items() if name in Optics.__struct_fields__}
        self.shift_s = shift_s

    def apply(self, header: Header) -> None:
        for name, value in self._values.items():
            own = getattr(header, name)
            if own is not None and _differs(own, value):
                header.notes += (
                    f"{name}: the source says {_show(own)}, the operator {_show(value)}; used {_show(value)}",
                )
            setattr(header, name, value)
        if header.volumeless:
            header.volume_ml, header.no_volume = None, "the source cannot say that their water was counted"
        if header.time is not None:
            date, offset = self._instrument.date, self._instrument.utc_offset
            if self.shift_s is None:
                # The bridge may have been given the same offset, and it must not be taken out twice.
                taken_s = 3600 * (header.utc_offset or 0)
                days = (date - _EPOCH).days - (header.time + taken_s) // _DAY_S if date else 0
                self.shift_s = days * _DAY_S + (0.0 if offset is None else taken_s - 3600 * offset)
            header.utc_offset = header.utc_offset if offset is None else offset
            header.time += self.shift_s


def _differs(own: Any, given: Any) -> bool:
    if isinstance(own, float) and isinstance(given, float):
        return not math.isclose(own, given, rel_tol=1e-4)
    return bool(own != given)


def _show(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:80]
