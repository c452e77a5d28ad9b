"""The overview as Prometheus metrics."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from softsensor.deploy.live.engines.base import STATUSES

_GAUGES = {
    "prediction": "The published value, in the target's units",
    "std": "Its standard deviation",
    "lower": "The lower end of its interval",
    "upper": "The upper end of its interval",
    "publishing": "1 while the sensor runs and its writes succeed",
    "status_code": "The status, as on a numeric status node; 0 is ok",
    "timestamp_seconds": "The plant's time of the value",
    "last_result": "The newest lab result",
    "last_result_timestamp_seconds": "When its sample was drawn",
    "shadow_prediction": "The value of the sensor in the shadow",
}
_STATES = {"status": STATUSES, "health": ("healthy", "degraded", "unknown")}


class Metrics(Collector):
    """A number that is not known has no sample."""

    def __init__(self, overview: dict[str, Any]) -> None:
        self.overview = overview

    def collect(self) -> Iterator[GaugeMetricFamily]:
        sensors = [sensor | _derived(sensor) for sensor in self.overview["sensors"]]
        text = "1 while the OPC UA server answers"
        yield GaugeMetricFamily("softsensor_connected", text, self.overview["connected"])
        for name, text in _GAUGES.items():
            family = GaugeMetricFamily(f"softsensor_{name}", text, labels=["sensor"])
            for sensor in sensors:
                if sensor[name] is not None:
                    family.add_metric([sensor["name"]], sensor[name])
            yield family
        for name, states in _STATES.items():
            text = f"1 for the present {name}"
            family = GaugeMetricFamily(f"softsensor_{name}", text, labels=["sensor", name])
            for sensor in sensors:
                for state in states:
                    family.add_metric([sensor["name"], state], sensor[name] == state)
            yield family


def _derived(sensor: dict[str, Any]) -> dict[str, float | None]:
    last, shadow = sensor["last_result"] or {}, sensor["shadow"] or {}
    return {
        "status_code": STATUSES.index(sensor["status"]),
        "timestamp_seconds": _seconds(sensor["time"]),
        "last_result": last.get("value"),
        "last_result_timestamp_seconds": _seconds(last.get("sampled")),
        "shadow_prediction": shadow.get("prediction"),
    }


def _seconds(time: str | None) -> float | None:
    return datetime.fromisoformat(time).timestamp() if time else None
