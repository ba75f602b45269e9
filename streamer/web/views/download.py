"""An export of a scope."""

import math
from pathlib import Path

from streamer.base.errors import InputError
from streamer.exports import Choice, export
from streamer.store.folder import Folder
from streamer.web.scope import Scope
from streamer.web.views.water import find


def write(folder: Folder, scope: Scope, kind: str, out: Path) -> list[str]:
    """Returns what the file leaves out."""
    water = find(folder, scope)
    if not water.runs:
        raise InputError("There is nothing to download in this stretch.")
    start = -math.inf if scope.start is None and scope.last_s is None else water.start
    names = [run.names[1] for run in water.runs]
    choice = Choice(runs=names, start=start, end=math.inf if scope.end is None else water.end)
    return export(folder.path, kind, out, choice).notes
