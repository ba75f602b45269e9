"""Subscribes to a daemon and shows what it publishes."""

import time
from collections.abc import Callable, Mapping

from rich.console import Console, Group, RenderableType
from rich.live import Live

from streamer.base.records import Json
from streamer.cli.display import counts_view, plain, status_view
from streamer.cli.options import print_json

_STALE_S = 3.0
_RUNS_SHOWN = 3


def show(
    receive: Callable[[float], tuple[str, Json] | None],
    address: str,
    as_json: bool,
    done: Callable[[], bool],
    truth: Callable[[], Mapping[str, float] | None] = lambda: None,
    heading: str | None = None,
) -> None:
    """Redraw in place on a terminal, and print each update anywhere else."""
    console, heard = Console(), time.monotonic()
    runs: dict[tuple[str, str], Json] = {}
    with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:

        def draw(*views: RenderableType) -> None:
            if console.is_terminal:
                live.update(Group(*([plain(heading, "bold")] if heading else []), *views), refresh=True)
            else:
                console.print(*views, "")

        while (message := receive(0.2)) or not done():
            if message is None:
                if time.monotonic() - heard > _STALE_S and not as_json:
                    heard = time.monotonic()
                    draw(plain(f"No word from {address}. Is `streamer run` running?", "bold red"))
                continue
            (topic, body), heard = message, time.monotonic()
            if as_json:
                print_json({"topic": topic} | body)
            elif topic == "counts":
                runs.pop((body["source"], body["run"]), None)
                runs = dict([*runs.items(), ((body["source"], body["run"]), body)][-_RUNS_SHOWN:])
            elif topic == "status":
                most = max(6, (console.height - 4) // max(len(runs), 1) - 9)
                draw(
                    status_view(body),
                    *(view for run in runs.values() for view in ("", counts_view(run, most, truth()))),
                )
