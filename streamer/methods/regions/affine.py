"""The Harris-Affine detector: each Harris-Laplace circle is reshaped until its gradients are the same all round."""

import numpy as np

from streamer.base.records import Floats
from streamer.methods.regions.harris import RADIUS, cornerness, harris_laplace
from streamer.methods.regions.patches import Pyramid, Regions, gaussian_window, gradients, joined, strongest

# The patch's side, and the integration and derivative scales in it, in its pixels.
_SIDE, _SIGMA, _DERIVATIVE = 25, 3.0, 1.4
_ITERATIONS, _ISOTROPIC, _LONGEST = 10, 0.9, 6.0
_MOVES = np.array([(x, y) for x in (0, -0.5, 0.5) for y in (0, -0.5, 0.5)])
_WINDOWS = np.stack([gaussian_window(_SIDE, _SIGMA, *move).ravel() for move in _MOVES], axis=1)
_ZOOMS = np.array([1, 0.9, 1 / 0.9])


def _laplacian_filter(sigma: float) -> Floats:
    axis, window = np.arange(_SIDE) - _SIDE // 2, gaussian_window(_SIDE, sigma)
    squares = (axis**2 + axis[:, None] ** 2) / sigma**2
    return np.asarray(window * (squares - (window * squares).sum()), np.float32).ravel()


_LAPLACIANS = np.stack([_laplacian_filter(_SIGMA * zoom) for zoom in _ZOOMS], axis=1)


def harris_affine(pyramid: Pyramid, most: int) -> Regions:
    adapted = [_adapt(pyramid, batch) for batch in harris_laplace(pyramid, 2 * most).batches()]
    return strongest(joined(adapted), most, apart=0.2)


def _adapt(pyramid: Pyramid, regions: Regions) -> Regions:
    """The regions that converge. Each round adjusts scale, place and shape in the region's own frame."""
    done = [regions.take(slice(0))]
    for _ in range(_ITERATIONS):
        if not (count := len(regions.centres)):
            break
        patches, rows = pyramid.patches(regions, _SIDE, RADIUS * _SIGMA), np.arange(count)
        zooms = _ZOOMS[np.abs(patches.reshape(count, -1) @ _LAPLACIANS).argmax(axis=1)]
        dx, dy = (each.reshape(count, -1) for each in gradients(patches, _DERIVATIVE))
        xx, xy, yy = (product @ _WINDOWS for product in (dx * dx, dx * dy, dy * dy))
        best = cornerness(xx, xy, yy).argmax(axis=1)
        centres = regions.centres + np.einsum("nij,nj->ni", regions.frames, _MOVES[best]) / (RADIUS * _SIGMA)

        moments = np.stack([xx, xy, xy, yy], axis=2)[rows, best].reshape(count, 2, 2)
        values, vectors = np.linalg.eigh(moments + 1e-12 * np.eye(2))
        # The inverse square root of the moments, scaled to keep the area.
        stretch = (values[:, ::-1] / values).clip(1e-4, 1e4) ** 0.25
        frames = regions.frames @ (vectors * stretch[:, None]) @ vectors.swapaxes(1, 2) * zooms[:, None, None]
        regions = Regions(centres, frames, regions.strengths)
        inside = ((centres >= 0) & (centres < pyramid.image.shape[::-1])).all(axis=1)
        sound, settled = inside & (np.linalg.cond(frames) < _LONGEST), values[:, 0] > _ISOTROPIC * values[:, 1]
        done.append(regions.take(sound & settled))
        regions = regions.take(sound & ~settled)
    return joined(done)
