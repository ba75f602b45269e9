"""Measures and classifies crops."""

from collections.abc import Sequence
from typing import NamedTuple

from streamer.base.records import NO_VERDICT, Image
from streamer.classifier.model import Model
from streamer.counting.job import Description
from streamer.imaging.measure import focus, measure_all

# Each step runs over this many crops before the next begins, so that its code and weights stay in the cache.
CROPS_AT_ONCE = 192
PIXELS_AT_ONCE = 2**22


class Task(NamedTuple):
    crop: Image
    least_area: float = 0.0
    least_focus: float = 0.0
    classify: bool = True


def describe(tasks: Sequence[Task], model: Model | None) -> list[Description]:
    shapes = measure_all([task.crop for task in tasks])
    sharpness = [focus(task.crop, shape) for task, shape in zip(tasks, shapes, strict=True)]
    rules = [
        "too_small" if shape.area < task.least_area else "out_of_focus" if sharp < task.least_focus else None
        for task, shape, sharp in zip(tasks, shapes, sharpness, strict=True)
    ]
    wanted = [i for i, task in enumerate(tasks) if task.classify and not rules[i]]
    verdicts = {}
    if model:
        found = model.classify([tasks[i].crop for i in wanted], [shapes[i] for i in wanted])
        verdicts = dict(zip(wanted, found, strict=True))
    return [
        Description(shape.area, shape.length, shape.width, sharpness[i], verdicts.get(i, NO_VERDICT), rules[i])
        for i, shape in enumerate(shapes)
    ]
