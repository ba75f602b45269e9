"""Runs the functions in `views` in another process, at a lower priority than the pipeline's."""

import importlib
import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from streamer.errors import InputError

# A helper that nobody asks anything gives its memory back.
_IDLE_S = 120.0


def start_gently(arguments: list[str], niceness: int, **streams: Any) -> "subprocess.Popen[bytes]":
    """Python with these arguments. Ctrl-C in the terminal is for the parent, which stops it."""
    flags = getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0) | getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    group: dict[str, Any] = {"process_group": 0} if os.name == "posix" else {}
    environment = {name: value for name, value in os.environ.items() if name not in ("NOTIFY_SOCKET", "JOURNAL_STREAM")}
    process = subprocess.Popen(
        [sys.executable, "-P", *arguments], creationflags=flags, env=environment, **group, **streams
    )
    if sys.platform != "win32":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, process.pid, os.getpriority(os.PRIO_PROCESS, 0) + niceness)
    return process


class Helper:
    """One request at a time. The process starts with the first, and ends when its pipe closes."""

    def __init__(self, folder: Path, niceness: int) -> None:
        self._folder, self._niceness = folder, niceness
        self._process: subprocess.Popen[bytes] | None = None
        self._turn, self._used = threading.Lock(), 0.0

    def call(self, function: str, *arguments: object) -> Any:
        """`function` is `module.name` within `views`. It is given the open folder first."""
        with self._turn:
            if self._process and self._process.poll() is not None:
                self._end()
            process = self._process = self._process or start_gently(
                ["-m", __name__], self._niceness, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            assert process.stdin and process.stdout
            try:
                pickle.dump((function, self._folder, arguments), process.stdin)
                process.stdin.flush()
                answer = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                self._end()
                raise OSError("the helper that reads the data folder stopped; see the log") from error
            finally:
                self._used = time.monotonic()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def rest(self) -> None:
        if time.monotonic() - self._used > _IDLE_S and self._turn.acquire(blocking=False):
            self._end()
            self._turn.release()

    def close(self) -> None:
        if process := self._process:
            process.kill()
        with self._turn:
            self._end()

    def _end(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError), process:
                pass


def _serve() -> None:
    import sqlite3

    from streamer.results.folder import Folder

    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, path, arguments = pickle.load(sys.stdin.buffer)
            module, name = function.split(".")
            try:
                with Folder(path) as folder:
                    answer = getattr(importlib.import_module(f"streamer.web.views.{module}"), name)(folder, *arguments)
            except (InputError, OSError, sqlite3.Error) as error:
                answer = error
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
