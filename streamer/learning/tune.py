"""Adapts the learned network to another instrument. It needs PyTorch."""

import numpy as np
import torch

from streamer.learning import export_network, split
from streamer.learning.dataset import Dataset
from streamer.learning.learn import BATCH, learn
from streamer.learning.network import Classifier
from streamer.learning.recipe import Recipe
from streamer.learning.split import Mask

_PASSES, _LEAST_STEPS, _MOST_STEPS = 25, 100, 4000
_RATE, _MIXING = 0.003, 0.5


def tune(data: Dataset, recipe: Recipe, steps: int | None = None) -> Mask:
    """Put a tuned network in the recipe, and mark the crops that it has not seen."""
    unseen = split.held_out(data.crops, data.labels, share=0.12, most=200)
    seen = data.take(np.flatnonzero(~unseen))
    torch.manual_seed(0)
    model = Classifier(export_network.load_weights(recipe.weights or b""), len(data.classes))
    steps = steps or min(max(_PASSES * len(seen.crops) // BATCH, _LEAST_STEPS), _MOST_STEPS)
    learn(model, seen.crops, seen.shapes, seen.labels, steps, _RATE, mixing=_MIXING)
    recipe.network = export_network.to_onnx(model.network, seen.crops, seen.shapes)
    recipe.weights = export_network.save_weights(model.network)
    return unseen
