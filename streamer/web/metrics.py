"""The latest status and counts, in Prometheus's text format."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamer.base.records import Json


def render(status: Json, counts: list[Json]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_StatusCollector(status, counts))
    return generate_latest(registry)


class _StatusCollector(Collector):
    def __init__(self, status: Json, counts: list[Json]) -> None:
        self._status, self._counts = status, [body for body in counts if not body["final"]]

    def collect(self) -> Iterator[Metric]:
        status = self._status
        yield GaugeMetricFamily("streamer_status_time_seconds", "When the pipeline last reported", status["time"])
        yield GaugeMetricFamily("streamer_lag_seconds", "How long a frame waited for analysis", status["lag_s"])
        yield GaugeMetricFamily("streamer_stored", "1 while results reach the disk", status["stored"])
        yield GaugeMetricFamily(
            "streamer_disk_free_bytes", "Free space for the data folder", status["disk_free_bytes"] or 0
        )
        yield GaugeMetricFamily("streamer_picture_bytes", "Stored crops", status["picture_bytes"])
        yield CounterMetricFamily("streamer_objects", "Objects counted since the start", status["objects"])
        yield CounterMetricFamily("streamer_unreadable", "Messages that belong to no run", status["unreadable"])
        frames = CounterMetricFamily("streamer_frames", "Frames since the start", labels=["outcome"])
        for outcome, count in status["frames"].items():
            frames.add_metric([outcome], count)
        alerts = GaugeMetricFamily("streamer_alert", "1 for each active alert", labels=["kind", "subject"])
        for alert in status["alerts"]:
            alerts.add_metric([alert["kind"], alert["subject"]], 1)
        per_litre = GaugeMetricFamily(
            "streamer_per_litre", "Concentration in each open run", labels=["source", "run", "class"]
        )
        for body in self._counts:
            for name, row in body["classes"].items():
                if row["per_litre"] is not None:
                    per_litre.add_metric([body["source"], body["run"], name], row["per_litre"])
        yield from (frames, alerts, per_litre)
