"""Changes of setup while the daemon runs: a reload of its files, or a model swapped in the dashboard."""

import sqlite3
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import msgspec

from streamer.base.errors import InputError
from streamer.classifier.model import Model
from streamer.daemon.setup import DaemonSetup, model_problems
from streamer.web.models import ModelName, Models

_RELOADABLE = frozenset({"model", "prototypes", "groups", "alerts", "default_alerts", "instrument", "sources"})


class Reloads:
    """Files are read on other threads, so frames go on meanwhile. `reload_wanted` may be set from a signal."""

    def __init__(self, setup: DaemonSetup, reload: Callable[[], DaemonSetup] | None) -> None:
        self.reload_wanted = False
        self.error: str | None = None
        self.models = Models(Path(setup.settings.data), self._swap)
        self._configured, self._reload = setup, reload
        self._loader = ThreadPoolExecutor(1, "reload")
        self._loading: Future[None] | None = None
        self._next: list[DaemonSetup] = []
        self._configure(setup)

    def take(self) -> DaemonSetup | None:
        """The setup to go on with, if there is a new one."""
        if self._loading and self._loading.done():
            self._loading.result()
            self._loading = None
        if self.reload_wanted and self._reload and not self._loading:
            self.reload_wanted, self._loading = False, self._loader.submit(self._load, self._reload)
        return self._next.pop(0) if self._next else None

    def close(self) -> None:
        self._loader.shutdown()

    def _load(self, reload: Callable[[], DaemonSetup]) -> None:
        try:
            new = reload()
        except (InputError, OSError) as error:
            self.error = f"the old settings and model stay in use: {error}"
            return
        old = self._configured.settings
        fixed = [
            n for n in old.__struct_fields__ if n not in _RELOADABLE and getattr(old, n) != getattr(new.settings, n)
        ]
        self.error = f"these settings change only at a restart: {', '.join(fixed)}" if fixed else None
        self._configure(
            new._replace(settings=msgspec.structs.replace(new.settings, **{n: getattr(old, n) for n in fixed}))
        )

    def _configure(self, setup: DaemonSetup) -> None:
        settings, model = self._configured = setup
        name = ModelName(str(settings.model), settings.prototypes, model.hash) if model else None
        try:
            self._swap(self.models.configure(name))
        except (InputError, OSError, sqlite3.Error) as error:
            self.error = f"the configured model is in use, and not the taught one: {error}"
            self.models.forget_swaps()
            self._swap(None)

    def _swap(self, taught: Model | None) -> None:
        if taught and (problems := model_problems(self._configured.settings, taught)):
            raise InputError(f"The settings do not suit that model. {' '.join(problems)}")
        self._next.append(self._configured._replace(model=taught) if taught else self._configured)
