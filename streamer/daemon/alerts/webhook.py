"""Posts each alert to an address that the operator gave, without ever holding up the pipeline."""

import threading
import urllib.request
from collections import deque
from collections.abc import Iterable
from http.client import HTTPException

import msgspec

from streamer.base.records import Json

_MOST_WAITING = 1000
_TIMEOUT_S = 10.0
_FIRST_RETRY_S, _LAST_RETRY_S = 1.0, 60.0


class Webhook:
    """Alerts go out in order, and each is tried until it is taken."""

    def __init__(self, url: str) -> None:
        self._url, self._waiting = url, deque[Json](maxlen=_MOST_WAITING)
        self._wake, self._closed = threading.Event(), threading.Event()
        self.error: str | None = None
        threading.Thread(target=self._run, name="webhook", daemon=True).start()

    def send(self, alerts: Iterable[Json]) -> None:
        self._waiting.extend(alert for alert in alerts if alert["kind"] != "webhook-failed")
        if self._waiting:
            self._wake.set()

    def close(self) -> None:
        self._closed.set()
        self._wake.set()

    def _run(self) -> None:
        while self._wake.wait() and not self._closed.is_set():
            self._wake.clear()
            while self._waiting:
                alert, pause = self._waiting.popleft(), _FIRST_RETRY_S
                while not self._post(alert) and not self._closed.wait(pause):
                    pause = min(2 * pause, _LAST_RETRY_S)

    def _post(self, alert: Json) -> bool:
        request = urllib.request.Request(self._url, msgspec.json.encode(alert), {"Content-Type": "application/json"})
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT_S):
                self.error = None
        except OSError as error:
            self.error = str(getattr(error, "reason", error))
        except (HTTPException, ValueError) as error:
            # Their texts may quote the address, which is often a password.
            self.error = type(error).__name__
        return self.error is None
