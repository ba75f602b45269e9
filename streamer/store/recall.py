"""Reads back what counting needs to go on with a stored run."""

import dataclasses
from collections.abc import Iterable

import msgspec

from streamer.base.records import Json
from streamer.counting.facts import Gap, RunKey, RunMemory, RunState
from streamer.counting.ledger import MOST_GAPS, Ledger
from streamer.counting.ranges import Ranges
from streamer.counting.tally import Tally, accumulated
from streamer.counting.totals import PART_TABLES, WINDOW_TABLES, LiveTotals
from streamer.store.folder import Folder
from streamer.store.run import Run, read_parts


def recall(folder: Folder, key: RunKey, live: bool) -> RunMemory | None:
    """Live, with its totals as they were recorded. Otherwise with every gap, since shed frames may be filled in too."""
    if (run := folder.run(*key)) is None:
        return None
    state, ledger = folder.db.execute("SELECT state, ledger FROM runs WHERE id = ?", (run.id,)).fetchone()
    parts = read_parts(folder.db, run.id)
    memory = RunMemory(msgspec.json.decode(state, type=RunState), parts, msgspec.json.decode(ledger, type=Ledger))
    which = f"AND outcome = 'lost' ORDER BY number DESC LIMIT {2 * MOST_GAPS}" * live
    rows = folder.db.execute(f"SELECT gap FROM gaps WHERE run_id = ? {which}", (run.id,)).fetchall()
    memory.gaps = sorted((msgspec.json.decode(gap, type=Gap) for (gap,) in rows), key=lambda gap: (gap.boot, gap.first))
    for boot in memory.ledger.boots:
        shed = (gap for gap in memory.gaps if (gap.boot, gap.outcome) == (boot.number, "shed"))
        boot.wanted = Ranges.of((gap.first, gap.stop) for gap in shed)
    if live:
        memory.totals = _totals(dataclasses.replace(run, history=[], recounts=[]), memory)
        return memory
    truth, recorded = run.amendment, [(part.settings or {}).get("volume_ml") for part in memory.parts]
    volumes = [truth.volume_ml, run.frame_ml, *(ml * (truth.volume_factor or 1) for ml in recorded if ml)]
    revised: Json = {"volume_ml": volumes, "um_per_px": [truth.um_per_px], "dilution": [truth.dilution]}
    memory.revised = {name: [value for value in values if value] for name, values in revised.items()}
    memory.revised |= {"model": [recount.model for recount in run.recounts], "shift_s": truth.shift_s}
    return memory


def _totals(run: Run, memory: RunMemory) -> LiveTotals:
    def pooled(tallies: Iterable[Tally]) -> list[Tally]:
        return [accumulated(tallies, lambda water: [water["unmeasured"]])]

    segments, part, window = run.outline.segments, len(memory.parts), memory.state.windows.open
    first = memory.state.stretches if window is None or window.first is None else window.first
    whole = (run.rollup(segment, "hours", PART_TABLES) for segment in segments)
    latest = (run.facts(segment).tally(WINDOW_TABLES) for segment in segments if segment.stop > first)
    total = pooled(tally.take(tally.water["part"] == part) for tally in whole)
    return LiveTotals(part, total, pooled(tally.take(tally.water["number"] >= first) for tally in latest))
