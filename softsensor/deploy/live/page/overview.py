"""What the page, its JSON and its metrics say of each sensor."""

import math
from typing import TYPE_CHECKING, Any

from softsensor.deploy.live.engines.base import NUMBERS, Output, Receipt
from softsensor.deploy.live.live_sensor import LiveSensor
from softsensor.deploy.live.logs import utc_text
from softsensor.deploy.live.state import PUBLISHING, SHADOW

if TYPE_CHECKING:
    from softsensor.deploy.live.service import Service


def overview(service: "Service") -> dict[str, Any]:
    """Times are ISO 8601 in UTC, and a number that is not known is None."""
    is_connected = service.problem is None
    return {
        "connected": is_connected,
        "problem": service.problem or "",
        "sensors": [_sensor(each, is_connected) for each in service.sensors],
    }


def _sensor(live: LiveSensor, is_connected: bool) -> dict[str, Any]:
    engine, shadow = live.engines.get(PUBLISHING), live.engines.get(SHADOW)
    output = live.outputs.get(PUBLISHING)
    if output is None:
        output = Output(0, "stopped" if live.problem else "warming_up")
    last = (
        Receipt(*live.folder.record.last_result)
        if engine and live.folder.record.last_result
        else None
    )
    is_working = output.status != "stopped"
    return {
        "name": live.name or (engine.sensor.target.name if engine else "sensor"),
        "id": engine and engine.state.id,
        "target": engine and engine.sensor.target.name,
        "unit": engine and engine.sensor.target.unit,
        "time": utc_text(output.time) if output.time else None,
        **_values(output),
        "level": engine and engine.settings.level,
        "quality": output.quality,
        "blame": list(output.blame),
        "batch": output.batch or None,
        "progress": _number(output.progress),
        "health": engine.health if engine and is_working else "unknown",
        "publishing": is_connected and is_working and bool(output.time) and not live.problem,
        "problem": live.problem or live.fault or (live.lab_files.problem if live.lab_files else ""),
        "last_result": last and last._asdict() | {"sampled": utc_text(last.sampled)},
        "shadow": shadow
        and {"id": shadow.state.id, **_values(live.outputs.get(SHADOW, Output(0, "warming_up")))},
        "trend": [[utc, _number(value)] for utc, value in live.trend],
    }


def _values(output: Output) -> dict[str, Any]:
    return {
        **dict(zip(NUMBERS, map(_number, output.numbers), strict=True)),
        "status": output.status,
    }


def _number(value: float) -> float | None:
    return value if math.isfinite(value) else None
