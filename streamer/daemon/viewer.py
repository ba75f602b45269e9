"""`streamer view`: the dashboard on a data folder, with no feed."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from streamer.base.errors import InputError
from streamer.classifier.model import load_model
from streamer.store.folder import Folder
from streamer.web.models import ModelName, Models
from streamer.web.server import Server
from streamer.web.site import Site

log = logging.getLogger(__name__)


def serve(data: Path, address: str, model: str | None, stopped: Callable[[], bool]) -> None:
    with Folder(data) as folder:
        settings = folder.settings()
    models = Models(data)
    try:
        name, head = (model, None) if model else (settings.get("model"), settings.get("prototypes"))
        models.configure(ModelName(name, head, load_model(name, head).hash) if name else None)
    except InputError as error:
        if model:
            raise
        models.forget_swaps()
        log.warning("Teaching will start from nothing, unless you give --model. %s", error)
    with closing(Server(address, Site(data, models), settings.get("http_names", ()))) as server:
        log.info("The dashboard for %s is at %s", data, server.url)
        while not stopped():
            time.sleep(0.2)
            server.site.rest()
