"""Loads the settings and the model together, and checks them against each other."""

from pathlib import Path
from typing import Any, NamedTuple

from streamer.base import config
from streamer.base.config import Settings
from streamer.base.errors import InputError, refuse
from streamer.base.pixel_size import PixelSize
from streamer.classifier.file import SHIPPED
from streamer.classifier.model import Model, load_model
from streamer.counting.figures import expand_groups
from streamer.daemon.alerts.rules import rule_problems


class DaemonSetup(NamedTuple):
    settings: Settings
    model: Model | None


def load(path: Path | None, flags: dict[str, Any]) -> DaemonSetup:
    setup, problems = examine(path, flags)
    refuse(problems)
    return setup


def examine(path: Path | None, flags: dict[str, Any]) -> tuple[DaemonSetup, list[str]]:
    """Whatever is valid, and every problem with the rest."""
    settings, problems = config.read(path, flags)
    model = None
    if not settings.feed:
        problems.append("feed: give at least one address.")
    if settings.prototypes and not settings.model:
        problems.append("prototypes picks a head of a model, and no model is given.")
    if settings.curve.secret_key and not (settings.curve.allowed_keys or settings.curve.feed_key):
        problems.append("curve.secret_key alone protects nothing. Add curve.allowed_keys, curve.feed_key or both.")
    try:
        model = load_model(settings.model, settings.prototypes) if settings.model else None
    except (InputError, OSError) as error:
        problems.append(str(error))
    else:
        problems += model_problems(settings, model)
        if settings.model not in (None, SHIPPED):
            # It is stored, and `view` may be started in another folder.
            settings.model = str(Path(str(settings.model)).resolve())
    for instrument in (settings.instrument, *settings.sources.values()):
        try:
            PixelSize.of(instrument.um_per_px)
        except InputError as error:
            problems.append(f"{error}.")
    settings.feed = list(dict.fromkeys(settings.feed))
    return DaemonSetup(settings, model), problems


def model_problems(settings: Settings, model: Model | None) -> list[str]:
    """The alerts and groups that name a class which the model lacks."""
    classes = model.card.classes if model else []
    problems = rule_problems(settings.alerts, classes, settings.groups)
    for name, patterns in settings.groups.items():
        try:
            expand_groups({name: patterns}, classes)
        except InputError as error:
            problems.append(str(error))
    return problems
