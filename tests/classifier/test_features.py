import cv2
import numpy as np
import pytest
from helpers import shape_crop
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.spatial.distance import cdist

from streamer.classifier import file
from streamer.classifier.canvas import draw_all
from streamer.classifier.descriptors import Learned, Sift
from streamer.classifier.hausdorff import Embedding, embedding_graph, padded_bags
from streamer.imaging.measure import focus, measure, measure_all
from streamer.imaging.regions import regions

DESCRIPTORS = [Learned(file.read("flowcam")[file.NETWORK], "network"), Sift(np.eye(128, 16))]


def test_the_embedding_equals_a_plain_hausdorff_average():
    rng = np.random.default_rng(0)
    bags, prototypes = ([rng.normal(size=(n, 5)) for n in sizes] for sizes in ((1, 4, 7, 0), (3, 7, 1)))
    found = Embedding(embedding_graph(padded_bags(prototypes, 7, 5)))(padded_bags(bags, 7, 5))
    bags[-1] = np.zeros((1, 5))
    plain = [[max(cdist(a, b).min(1).mean(), cdist(a, b).min(0).mean()) for b in prototypes] for a in bags]
    assert found == pytest.approx(np.array(plain), abs=1e-4)


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=40)))
def test_any_crop_gives_finite_numbers(crop):
    shape = measure(crop)
    assert 0 <= focus(crop, shape) <= 1
    for descriptor in DESCRIPTORS:
        bags, vectors = descriptor([crop], [shape])
        assert np.isfinite(bags.descriptors).all()
        assert np.isfinite(vectors).all()
        assert bags.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "change",
    [
        lambda crop: 255 - crop,
        lambda crop: np.ascontiguousarray(np.rot90(crop)),
        lambda crop: cv2.flip(crop, 0),
        lambda crop: cv2.convertScaleAbs(crop, alpha=0.7),
        lambda crop: cv2.copyMakeBorder(crop, 30, 0, 5, 50, cv2.BORDER_CONSTANT, value=190),
    ],
    ids=["polarity", "rotation", "mirror", "brightness", "margin"],
)
def test_the_canvas_is_indifferent_to(change):
    crop = cv2.circle(shape_crop("rod", np.random.default_rng(3)), (60, 38), 11, 90, cv2.FILLED)
    crops = [crop, change(crop)]
    ours, theirs = draw_all(crops, list(map(measure, crops)))
    assert cv2.absdiff(ours, theirs).mean() < 2


def test_specks_are_left_out_and_near_pieces_kept():
    crop = np.full((60, 120), 200, np.uint8)
    crop[10:50, 10:50] = crop[20:24, 54:58] = crop[5:7, 100:102] = 50
    crop[20:30, 20:30] = 200
    shape = measure(crop)
    assert (shape.pieces, shape.area, shape.length, shape.width) == (2, 40 * 40 + 4 * 4, 48, 40)


def test_regions_equal_the_filled_outlines():
    rng = np.random.default_rng(0)
    masks = [(rng.random(rng.integers(1, 24, 2)) < rng.random()).astype(np.uint8) for _ in range(500)]
    masks = [mask for mask in masks if mask.any()]
    groups = [cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0] for mask in masks]
    for mask, outlines, region in zip(masks, groups, regions(groups), strict=True):
        rows, columns = cv2.drawContours(mask, outlines, -1, 1, cv2.FILLED).nonzero()
        assert region[:3] == (len(rows), columns.mean(), rows.mean())
        assert region.perimeter == pytest.approx(sum(cv2.arcLength(outline, True) for outline in outlines))
        hulls = (cv2.convexHull(points).reshape(-1, 2) for points in (region.corners, np.concatenate(outlines)))
        ours, plain = (sorted(hull.tolist()) for hull in hulls)
        assert ours == plain


def test_a_shape_does_not_depend_on_its_batch():
    rng = np.random.default_rng(0)
    crops = [shape_crop(kind, rng) for kind in ("ring", "rod", "cross") * 30]
    crops[0] = crops[70] = np.full((5, 9), 7, np.uint8)
    assert measure_all(crops) == [measure(crop) for crop in crops]
