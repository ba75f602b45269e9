"""The network's training loop, for the shipped network and for `train --tune`."""

import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from streamer.base.atomic import atomic_path
from streamer.base.progress import progress
from streamer.base.records import Image, Integers
from streamer.classifier.canvas import draw_all, shape_features
from streamer.imaging.measure import Shape
from streamer.learning.augment import vary
from streamer.learning.network import Classifier

BATCH = 256
_CHECKPOINT_STEPS = 1000


def learn(
    model: Classifier,
    crops: Sequence[Image],
    shapes: Sequence[Shape],
    labels: Integers,
    steps: int,
    rate: float = 0.01,
    checkpoint: Path | None = None,
    mixing: float = 0.0,
) -> None:
    """Train in place. With a `checkpoint` file, an interrupted run goes on from where it was.

    `mixing` is the share of steps in which pairs of crops are blended, so that a small set is not learned by heart.
    """
    matrices = [p for name, p in model.named_parameters() if name.endswith(".matrix")][1:]
    others = [p for p in model.parameters() if not any(p is matrix for matrix in matrices)]
    optimisers = [
        torch.optim.Muon(matrices, lr=rate, weight_decay=0.05, momentum=0.9),
        torch.optim.AdamW(others, lr=0.3 * rate, weight_decay=0.02),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(o, lambda step: min((step + 1) / 50, 1, (1 - step / steps) / 0.8))
        for o in optimisers
    ]
    state = [model, *optimisers, *schedules]
    if checkpoint and checkpoint.exists():
        for part, saved in zip(state, torch.load(checkpoint), strict=True):
            part.load_state_dict(saved)

    # Drawing classes by the root of their size shows rare ones often without learning them by heart.
    chance = np.cumsum(np.bincount(labels)[labels] ** -0.5)
    fast = torch.cpu._is_avx512_bf16_supported()
    first = schedules[0].last_epoch
    for step in progress(range(first, steps), "Training the network", "step"):
        rng = np.random.default_rng(step)
        rows = np.searchsorted(chance, rng.random(BATCH) * chance[-1])
        varied, outlines = vary([crops[i] for i in rows], [shapes[i] for i in rows], random.Random(step))
        batch = [
            torch.from_numpy(draw_all(varied, outlines)).float(),
            torch.from_numpy(shape_features(outlines)),
            F.one_hot(torch.from_numpy(labels[rows]), model.linear.out_features).float(),
        ]
        if rng.random() < mixing:
            share = rng.uniform(0, 0.5)
            batch = [torch.lerp(part, part.roll(1, 0), share) for part in batch]
        canvases, features, target = batch
        model.train()
        with torch.autocast("cpu", enabled=fast):
            direct, by_distance = model(canvases, features)
        loss = F.cross_entropy(direct, target, label_smoothing=0.1) + 0.3 * F.cross_entropy(by_distance, target)
        model.zero_grad()
        loss.backward()
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        if checkpoint and ((step + 1) % _CHECKPOINT_STEPS == 0 or step + 1 == steps):
            with atomic_path(checkpoint) as partial, partial.open("wb") as file:
                torch.save([part.state_dict() for part in state], file)
    model.eval()
