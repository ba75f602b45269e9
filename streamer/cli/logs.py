"""Logs on stderr, for a terminal or for journald."""

import logging
import os
import time

from streamer.base.text import printable

_QUIET_S = 60.0
_MOST_REMEMBERED = 1000
# Past this many lines from one place in the code, differing lines are held back too.
_BURST = 50
_PRIORITIES = {logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


class LineFormat(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        text = printable(record.message)
        if "JOURNAL_STREAM" in os.environ:
            return f"<{_PRIORITIES.get(record.levelno, 2)}>{text}"
        return text if record.levelno <= logging.INFO else f"{record.levelname.capitalize()}: {text}"


class NoRepeats(logging.Filter):
    """Lets a line through once a minute, saying how often it was held back."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: dict[object, list[float]] = {}  # when the minute began, lines shown, lines held back

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            return True
        if len(self._lines) > _MOST_REMEMBERED:
            self._lines.clear()
        text, now, held = record.getMessage(), time.monotonic(), 0
        # An alert that comes back must show again, so only its burst is limited.
        limits = [(text, 1)] * (record.module != "board") + [((record.pathname, record.lineno), _BURST)]
        for key, most in limits:
            seen = self._lines.setdefault(key, [now, 0, 0])
            if now - seen[0] > _QUIET_S:
                held, seen[:] = held + int(seen[2]), (now, 0, 0)
            if seen[1] >= most:
                seen[2] += 1
                return False
            seen[1] += 1
        if held:
            record.msg, record.args = f"{text} (and {held} more like it)", ()
        return True


def start() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormat())
    handler.addFilter(NoRepeats())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("streamer").setLevel(logging.INFO)
