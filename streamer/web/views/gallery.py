"""The teaching gallery, kept between requests since it remembers what it has embedded."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from streamer.base.records import Json
from streamer.classifier.model import Model, load_model
from streamer.learning.teaching.gallery import Gallery
from streamer.store.folder import Folder
from streamer.web.models import ModelName
from streamer.web.views.crops import describe


def ask(folder: Folder, model: ModelName | None, method: str, *arguments: object) -> Any:
    answer = getattr(_gallery(folder.path, model), method)(*arguments)
    if isinstance(answer, dict):
        if method == "progress":
            answer["classes"] = _model(model).card.classes if model else []
        items: list[Json] = [item for part in (answer, *answer.get("groups", ())) for item in part.get("items", ())]
        sizes = describe(folder, [item["id"] for item in items])
        for item in items:
            item |= sizes.get(item["id"], {})
    return answer


@lru_cache(1)
def _model(model: ModelName) -> Model:
    return load_model(model.name, model.prototypes)


@lru_cache(1)
def _gallery(path: Path, model: ModelName | None) -> Gallery:
    return Gallery(path, _model(model) if model else None)
