"""What a tally keeps of its crops' probabilities, for correcting its counts."""

from streamer.base.records import Odds

# Crops with like probabilities are pooled in a cell, which holds their sum in thousandths for each class.
# So the evidence stays small however long the run, and adds up exactly.
Evidence = dict[int, dict[int, int]]

# Doubtful crops are also told apart by their runner-up, while there are fewer cells than this.
_FINE_CELLS = 500
_LEAST_SHARE = 5


def add_evidence(evidence: Evidence, odds: Odds, unknown: bool) -> None:
    (first, chance), (second, _) = odds[:2]
    doubt = (chance < 980) + (chance < 930) + (chance < 820) + (chance < 650)
    key = (first << 3 | doubt) << 1 | unknown
    if doubt > 1 and ((finer := key | (second + 1) << 24) in evidence or len(evidence) < _FINE_CELLS):
        key = finer
    cell = evidence.setdefault(key, {})
    for index, share in odds:
        owner = index if share >= _LEAST_SHARE else first
        cell[owner] = cell.get(owner, 0) + share
