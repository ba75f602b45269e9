"""Alerts: the rules that judge the counts, the board that raises and clears them, and the webhook."""

from streamer.alerts.board import Board, about_run

__all__ = ["Board", "about_run"]
