"""Holds up or breaks one function of a streamer process for as long as a test likes, whatever the computer's speed."""

import os
import time

_SITE = """
import importlib, os, pathlib, sqlite3, time
folder, (module, *names) = pathlib.Path({folder!r}), {target!r}.split(":")
owner = importlib.import_module(module)
for name in names[:-1]:
    owner = getattr(owner, name)
def gated(*arguments, real=getattr(owner, names[-1]), **named):
    while (folder / "shut").exists():
        (folder / "arrived").touch()
        if {fails}:
            raise sqlite3.OperationalError("disk I/O error")
        time.sleep(0.01)
    return real(*arguments, **named)
setattr(owner, names[-1], gated)
"""


class Gate:
    """`target` is `module:name` or `module:Class:name`. It waits, or `fails`, within a `with` block."""

    def __init__(self, folder, target, fails=False):
        self._folder = folder / "gate"
        self._folder.mkdir()
        (self._folder / "sitecustomize.py").write_text(
            _SITE.format(folder=str(self._folder), target=target, fails=fails)
        )
        self.environment = os.environ | {"PYTHONPATH": str(self._folder)}

    def __enter__(self):
        (self._folder / "shut").touch()

    def __exit__(self, *error):
        (self._folder / "shut").unlink()

    def await_arrival(self):
        while not (self._folder / "arrived").exists():
            time.sleep(0.01)
