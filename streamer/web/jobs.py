"""Long work that the page asks for: retraining and reclassifying. Each is a command, run at a low priority."""

import subprocess
import threading
from collections.abc import Callable

import msgspec

from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.base.workers import start_python

# A tenth of a core that the pipeline wants, so that a job ends even on a busy computer.
_NICENESS = 10


class Jobs:
    """One at a time."""

    def __init__(self) -> None:
        self.status: Json | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._turn = threading.Lock()

    def start(self, command: str, arguments: list[str], done: Callable[[Json], None] = lambda result: None) -> None:
        with self._turn:
            if self.status and self.status["state"] == "running":
                raise InputError(f"`{self.status['command']}` is still running. Wait until it has finished.")
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            self._process = start_python(["-m", "streamer", command, "--json", *arguments], _NICENESS, **pipes)
            self.status = dict(command=command, state="running", message="Starting", objects=0, with_picture=0)  # noqa: C408
            threading.Thread(target=self._follow, args=(self._process, self.status, done), daemon=True).start()

    def close(self) -> None:
        if self._process:
            self._process.kill()

    @staticmethod
    def _follow(process: "subprocess.Popen[bytes]", status: Json, done: Callable[[Json], None]) -> None:
        failed, result = True, None
        try:
            with process:
                for line in process.stdout or ():
                    if line.startswith(b"{"):
                        result = msgspec.json.decode(line)
                        status |= {key: status[key] + result.get(key, 0) for key in ("objects", "with_picture")}
                    elif line.strip():
                        status["message"] = line.decode(errors="replace").strip().removeprefix("Error: ")
            if not process.returncode and result:
                done(result)
            failed = process.returncode != 0
        finally:
            status["state"] = "failed" if failed else "done"
