"""What the dashboard asks of a data folder. It runs in a helper process, so that it never holds up a frame."""

from importlib import import_module
from pathlib import Path
from typing import Any

from streamer.store.folder import Folder


def answer(path: Path, function: str, arguments: tuple[object, ...]) -> Any:
    module, name = function.split(".")
    with Folder(path) as folder:
        return getattr(import_module(f"{__name__}.{module}"), name)(folder, *arguments)
