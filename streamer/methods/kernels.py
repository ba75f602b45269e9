"""Kernels between bags (thesis 5.3)."""

from collections.abc import Sequence

import numpy as np

from streamer.base.records import Floats
from streamer.methods.bags import BagList, padded, squared_distances

# Values of beta at which the hybrid kernel is one of the other two.
MATCHING, EXPECTED_LIKELIHOOD = 0.0, 1.0
_FAR = 1e9


def bag_kernels(these: BagList, those: BagList, sigmas: Sequence[float], betas: Sequence[float]) -> Floats:
    """Equation 5.27 as (sigmas, betas, these, those), with the minor kernel exp(-d² / 4 sigma²).

    At a beta of 0 it is the matching kernel (5.13), and at 1 the expected-likelihood kernel (5.25) without its
    constant factor, which an SVM's C absorbs.
    """
    there = _directed(these, those, sigmas, betas)
    if min(betas) == EXPECTED_LIKELIHOOD:
        return there
    back = there if these is those else _directed(those, these, sigmas, betas)
    return np.asarray((there + back.swapaxes(2, 3)) / 2)


def polynomial_combination(bags: Floats, vectors: Floats, alpha: float) -> Floats:
    """Equation 6.1, from the two kernels' values."""
    return np.asarray((bags + (1 - alpha)) * (vectors + alpha))


def _directed(these: BagList, those: BagList, sigmas: Sequence[float], betas: Sequence[float]) -> Floats:
    """Equation 5.28: each descriptor's mean kernel with its ceil(beta N') nearest in the other bag."""
    (queries, query_weights), (points, point_weights) = padded(these), padded(those)
    size, their_size, width = queries.shape[1], points.shape[1], points.shape[2]
    # Padding is moved out of reach, so that it sorts last. Bags run along the last axis, to keep NumPy's loops long.
    points = np.where(point_weights[:, :, None] > 0, points, _FAR).swapaxes(0, 1).reshape(-1, width)
    counts = np.maximum(1, np.ceil(np.outer(betas, [len(bag) for bag in those]) - 1e-9))[:, None]
    ranks = int(counts.max())
    rank_weights = ((np.arange(ranks)[:, None] < counts) / counts).astype(np.float32)

    kernels, start = np.empty((len(sigmas), len(betas), len(these), len(those)), np.float32), 0
    for block in squared_distances(queries.reshape(-1, width), points, least_rows=size):
        squared = block.reshape(-1, size, their_size, len(those))
        if ranks == 1:
            squared = squared.min(axis=2, keepdims=True)
        elif min(betas) < EXPECTED_LIKELIHOOD:
            squared = np.sort(squared, axis=2)[:, :, :ranks]
        rows, start = slice(start, start + len(squared)), start + len(squared)
        for number, sigma in enumerate(sigmas):
            minor = squared.reshape(len(squared), size, -1) * np.float32(-0.25 / sigma**2)
            by_rank = (query_weights[rows, None] @ np.exp(minor, out=minor)).reshape(len(squared), ranks, -1)
            kernels[number, :, rows] = np.einsum("arb,krb->kab", by_rank, rank_weights)
    return kernels
