"""Alerts: the rules that judge the counts, the board that raises and clears them, and the webhook."""
