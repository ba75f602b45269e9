"""All that is known of a run: what is stored, and what a restart goes on from."""

from msgspec import Struct, field

from streamer.base.records import Json
from streamer.classifier.novelty import misfit
from streamer.counting.ledger import Ledger
from streamer.counting.profile import Profile
from streamer.counting.tally import Tally
from streamer.counting.windows import Windows


class Part(Struct):
    """The stretch of a run that one model counted."""

    model: str | None
    tally: Tally = field(default_factory=Tally)
    settings: Json = {}
    profile: Profile | None = None
    judged: int = 0
    foreign: int = 0
    wrong_scale: str | None = None

    @property
    def misfit(self) -> str | None:
        """Why the model's classes were not looked for, if they were not."""
        if self.wrong_scale and not self.judged:
            return self.wrong_scale
        return misfit(self.foreign, self.judged)


class RunState(Struct):
    source: str
    run: str
    windows: Windows
    parts: list[Part]
    ledger: Ledger = field(default_factory=Ledger)
    total_volume_ml: float | None = None
    clock_shift_s: float | None = None
    closed: str | None = None  # end, idle or crowded

    @property
    def frame_ml(self) -> float | None:
        """Each frame's share of a volume that was given for the whole run."""
        span = sum(part.tally.span for part in self.parts)
        return self.total_volume_ml / span if self.total_volume_ml and span else None
