"""Each detector finds the same regions again in a transformed picture, and SIFT recognises them."""

import cv2
import numpy as np
import pytest
from pytest import approx

from streamer.methods.regions import DETECTORS, local_features
from streamer.methods.regions.entropy import entropy, saliency
from streamer.methods.regions.harris import RADIUS, cornerness

SHEAR = np.array([[1, 0.5], [0, 1]])


def turn(degrees, scale=1.0):
    return cv2.getRotationMatrix2D((0, 0), degrees, scale)[:, :2]


@pytest.fixture(scope="module")
def picture():
    rng, image = np.random.default_rng(0), np.full((240, 240), 190, np.uint8)
    for _ in range(30):
        corners = rng.integers(45, 195, 2) + rng.integers(-22, 22, (3, 2))
        cv2.fillConvexPoly(image, corners.astype(np.int32), int(rng.integers(20, 140)))
    return cv2.GaussianBlur(image, (0, 0), 1)


def found_again(picture, detector, change):
    """The share of regions with a counterpart in place, size and shape; and the share of those that SIFT matches."""
    shift = 200 - change @ [120, 120]
    changed = cv2.warpAffine(picture, np.c_[change, shift], (400, 400), flags=cv2.INTER_CUBIC, borderValue=190)
    (before, described), (after, again) = (local_features(image, [detector]) for image in (picture, changed))
    assert len(before.centres) > 30 and len(after.centres) < 2 * len(before.centres) * np.linalg.det(change)

    # In these coordinates, the region that should be found is the unit circle.
    to_circle = np.linalg.inv(change @ before.frames)
    offsets = after.centres - (before.centres @ change.T + shift)[:, None]
    distances = np.linalg.norm(offsets @ to_circle.swapaxes(1, 2), axis=2)
    axes = np.linalg.svd(to_circle[:, None] @ after.frames, compute_uv=False)
    repeated = ((distances < 0.3) & (np.abs(np.log(axes)) < np.log(1.27)).all(axis=2)).any(axis=1)
    matched = distances[np.arange(len(described)), (described @ again.T).argmax(axis=1)] < 0.5
    return repeated.mean(), (matched & repeated).sum() / max(1, repeated.sum())


@pytest.mark.parametrize("change", [turn(37), turn(0, 1.5), turn(110, 1.25)], ids=["turned", "scaled", "both"])
@pytest.mark.parametrize("detector", DETECTORS)
def test_repeatability(picture, detector, change):
    repeated, matched = found_again(picture, detector, change)
    assert repeated > 0.55 and matched > 0.75


def test_harris_affine_follows_a_shear_where_circles_cannot(picture):
    repeated, matched = found_again(picture, "harris-affine", SHEAR)
    assert repeated > 0.5 and matched > 0.65
    assert found_again(picture, "harris-laplace", SHEAR)[0] < 0.1


def blob(across, down):
    y, x = np.mgrid[:120, :120]
    return (200 - 150 * np.exp(-(((x - 61) / across) ** 2 + ((y - 55) / down) ** 2) / 2)).round().astype(np.uint8)


@pytest.mark.parametrize("sigma", [3, 6])
def test_harris_laplace_finds_a_blobs_own_scale(sigma):
    regions = local_features(blob(sigma, sigma), ["harris-laplace"], most=1).regions
    assert regions.centres[0] == approx([61, 55], abs=0.3)
    assert regions.radii()[0] == approx(RADIUS * sigma, rel=0.01)


def test_harris_affine_finds_a_blobs_own_shape():
    frame = local_features(blob(8, 4), ["harris-affine"], most=1).regions.frames[0]
    assert np.linalg.norm(frame, axis=1) == approx([RADIUS * 8, RADIUS * 4], rel=0.15)


def test_the_entropy_detector_stops_where_a_disc_and_its_ground_are_even():
    picture = cv2.circle(np.full((120, 120), 232, np.uint8), (60, 56), 11, 23, cv2.FILLED)
    regions = local_features(picture, ["entropy"], most=1).regions
    assert regions.centres[0] == approx([60, 56], abs=2)
    assert regions.radii()[0] == approx(11 * 2**0.5, rel=0.13)


def test_the_measures():
    assert cornerness(np.array(3), np.array(1), np.array(2)) == approx(5 - 0.04 * 25)
    shares, inner = np.array([0.5, 0.25, 0.25, 0]), np.array([1, 0, 0, 0])
    assert entropy(shares) == approx(1.5)
    assert saliency(shares, inner, 5, 4) == approx(1.5 * 25 / 9 * (0.5 + 0.25 + 0.25))


@pytest.mark.parametrize("shape", [(1, 1), (2, 90), (60, 60)])
def test_a_blank_picture_has_no_regions(shape):
    assert local_features(np.full(shape, 77, np.uint8), list(DETECTORS)).descriptors.shape == (0, 128)
