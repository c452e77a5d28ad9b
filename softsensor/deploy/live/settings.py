"""The keys of `softsensor run`: those of the service, and those of each sensor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from softsensor.data import names
from softsensor.data.clock import DAY, SECOND, parse_duration, zone_of
from softsensor.data.notes import listed, needed_tags
from softsensor.data.options import DataOptions, parse_number
from softsensor.data.record import Clock
from softsensor.deploy.live.opcua.access import ACCESS_KEYS, LOOPBACK, Access, choice, read_access
from softsensor.errors import SoftSensorError, argument
from softsensor.sensor.batch.sensor import BatchSensor
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.sensor.explanation.ahead import AHEAD
from softsensor.sensor.quantiles import check_level
from softsensor.sensor.trajectory.sensor import TrajectorySensor

OUTPUTS = ("prediction", "std", "lower", "upper", "status", "heartbeat", "batch", *AHEAD)
NODE = "opcua.node."  # followed by a tag
SERVICE_KEYS = (
    *ACCESS_KEYS,
    *("opcua.period", "opcua.clock", "duration", "page"),
)
_BATCH_KEYS = (
    "opcua.batch",
    "opcua.running",
    "opcua.phase",
    "opcua.lab_batch",
    "opcua.output.batch",
)
_CONTINUOUS_KEYS = ("opcua.lab_time", "opcua.max_age")
_AHEAD_KEYS = ("ahead", *(f"opcua.output.{name}" for name in AHEAD))
_UNFIT: dict[type, tuple[str, ...]] = {  # by the kind of sensor: the keys that are not for it
    ContinuousSensor: _BATCH_KEYS,
    BatchSensor: (*_CONTINUOUS_KEYS, *_AHEAD_KEYS),
    TrajectorySensor: ("opcua.lab_batch", "opcua.phase", "opcua.max_age", *_AHEAD_KEYS),
}
LAB_FILE_KEYS = (
    *("lab_time", "lab_where", "lab_sheet", "lab_column", "lab_date_order", "lab_timezone"),
    *("lab_batch_id", "decimal", "separator", "encoding"),
)
SENSOR_KEYS = (
    *("sensor", "state", "plugins", "out", "ramp", "level", "timezone", "row_time", "keep", "lab"),
    *("opcua.nodes", "opcua.lab", "opcua.grade", *_CONTINUOUS_KEYS, *_BATCH_KEYS, *LAB_FILE_KEYS),
    *("ahead", *(f"opcua.output.{name}" for name in OUTPUTS)),
)

_KEEP = 400 * DAY  # of logged readings: a year for `check` to judge, and a month to spare
# A prediction between two grid points takes a few milliseconds, so the sensors share ten a second.
_REFRESH = SECOND // 10
_ROWS_A_STEP = 20  # at most, of a trajectory: enough to average a tag's noise as training did

Keys = Mapping[str, Any]
OneSensor = ContinuousSensor | BatchSensor | TrajectorySensor  # of one target


@dataclass(frozen=True)
class ServiceSettings:
    """Durations are in nanoseconds."""

    access: Access
    is_replay: bool  # the plant's time is the tags' newest source time, not the server's
    duration: int | None
    page: tuple[str, int] | None  # a host and a port


@dataclass(frozen=True)
class LiveSettings:
    """Those of one sensor. Durations are in nanoseconds."""

    inputs: tuple[str, ...]  # a node for each of `tags_of`, and then for each of `labels`
    labels: tuple[str, ...]  # of batch, running, phase and grade, those that have a node
    lab: str | None
    lab_time: str | None  # sampled or reported
    lab_key: str | None  # the node that holds the sample's time, or the result's batch
    lab_files: DataOptions  # `lab`, and how to read it
    outputs: dict[str, str]
    step: int  # of its grid, or between the rows of its training batches
    row_gap: int  # the least time between the rows of a batch
    period: int
    refresh: int  # the least time between predictions within a step
    max_age: int | None
    ramp: int
    level: float
    ahead: int | None  # None: no output needs it
    timezone: str | None
    unit: int  # the length of one of the sensor's time units
    keep: int


def read_service(keys: Keys) -> ServiceSettings:
    _duration(keys, "opcua.period")
    return ServiceSettings(
        access=read_access(keys),
        is_replay=choice(keys, "opcua.clock", "server", ("server", "source")) == "source",
        duration=_duration(keys, "duration"),
        page=_address(keys["page"]) if "page" in keys else None,
    )


def read_settings(keys: Keys, sensor: OneSensor, sensors: int = 1) -> LiveSettings:
    """`sensors` is how many the service has."""
    is_final = isinstance(sensor, BatchSensor)
    unit, step = _unit_and_step(keys, sensor)
    period = _duration(keys, "opcua.period") or min(SECOND, step)
    if period > step:
        raise SoftSensorError(f"opcua.period must not pass the sensor's step, {step / SECOND:g}s.")
    level = parse_number(keys.get("level", "0.95"), "level")
    check_level(level)
    if "timezone" in keys:
        zone_of(keys["timezone"])
    labels = _labels(keys, sensor)
    lab_key = _lab_key(keys, "opcua.lab_batch" if is_final else "opcua.lab_time")
    outputs = {name: keys.get(f"opcua.output.{name}") for name in OUTPUTS}
    ahead, looks_ahead = _duration(keys, "ahead"), any(outputs[name] for name in AHEAD)
    if looks_ahead and ahead is None:
        raise SoftSensorError("Say how far opcua.output.ahead is to look, such as ahead=30min.")
    return LiveSettings(
        inputs=(*_inputs(keys, tags_of(sensor)), *(keys[f"opcua.{name}"] for name in labels)),
        labels=labels,
        lab=keys.get("opcua.lab"),
        lab_time=keys.get("opcua.lab_time"),
        lab_key=None if lab_key in ("sampled", "reported", "last") else lab_key,
        lab_files=_lab_files(keys, sensor),
        outputs={name: node for name, node in outputs.items() if node},
        step=step,
        row_gap=step if is_final else max(step // _ROWS_A_STEP, 1),
        period=period,
        refresh=_REFRESH * (sensors - 1),
        max_age=_duration(keys, "opcua.max_age"),
        ramp=_duration(keys, "ramp") or 0,
        level=level,
        ahead=ahead if looks_ahead else None,
        timezone=keys.get("timezone"),
        unit=unit,
        keep=_duration(keys, "keep") or _KEEP,
    )


def tags_of(sensor: OneSensor) -> tuple[str, ...]:
    """All the numbers that it reads."""
    if isinstance(sensor, BatchSensor):
        return (*sensor.tags, *sensor.conditions)
    return needed_tags(sensor.tags, sensor.file_options)


def unfit_keys(sensor: OneSensor) -> tuple[str, ...]:
    """Those that are for another kind of sensor."""
    return (*_UNFIT[kind_of(sensor)], *["opcua.grade"] * (not _has_grades(sensor)))


def kind_of(sensor: OneSensor) -> type:
    return next(kind for kind in _UNFIT if isinstance(sensor, kind))


def has_times(sensor: OneSensor) -> bool:
    """Whether its training data said how long a row lasts."""
    if isinstance(sensor, BatchSensor):
        return bool(sensor.file_options.get("in_seconds"))
    return sensor.axis.timed if isinstance(sensor, TrajectorySensor) else sensor.clock.dated


def _has_grades(sensor: OneSensor) -> bool:
    if isinstance(sensor, ContinuousSensor):
        return bool(sensor.grade)
    return any((sensor if isinstance(sensor, BatchSensor) else sensor.fitted.inputs).grades)


def _duration(keys: Keys, key: str) -> int | None:
    length = parse_duration(keys[key], Clock(dated=True), key) if key in keys else None
    if length == 0 and key not in ("ramp", "ahead"):
        raise SoftSensorError(f"{key} must be longer than 0.")
    return length


def _unit_and_step(keys: Keys, sensor: OneSensor) -> tuple[int, int]:
    row_time = _duration(keys, "row_time")
    if row_time and has_times(sensor):
        raise SoftSensorError(
            "row_time is for sensors trained on data without times. Leave it out."
        )
    if not isinstance(sensor, ContinuousSensor):
        if not (row_time or has_times(sensor)):
            raise SoftSensorError(
                "Say how long one unit of the training batches' time lasts: row_time=1min if they "
                "had no times and a row each minute, 1h for times in hours, or 1s for dates."
            )
        unit = row_time or SECOND
        step = sensor.sampling if isinstance(sensor, BatchSensor) else sensor.grid.step / SECOND
        return unit, max(round(step * unit), 1)
    if not (row_time or has_times(sensor)):
        raise SoftSensorError(
            "This sensor was trained on data without times. Say how long one row of it lasts, "
            "such as row_time=1min."
        )
    return row_time or 1, sensor.grid.step * (row_time or 1)


def _labels(keys: Keys, sensor: OneSensor) -> tuple[str, ...]:
    is_batch = not isinstance(sensor, ContinuousSensor)
    needed = {
        "batch": is_batch,
        "phase": isinstance(sensor, BatchSensor) and bool(sensor.alignment.phases),
        "grade": _has_grades(sensor),
    }
    for name in needed:
        if needed[name] and f"opcua.{name}" not in keys:
            example = argument(f"opcua.{name}=ns=2;s=Plant.{name.title()}")
            raise SoftSensorError(f"Name the node that holds the {name}'s name: {example}.")
    needed["running"] = is_batch and "opcua.running" in keys
    return tuple(name for name in needed if needed[name])


def _lab_key(keys: Keys, key: str) -> str | None:
    if "opcua.lab" in keys and "lab" in keys:
        raise SoftSensorError("Give the lab's node, opcua.lab, or its files, lab, but not both.")
    if key in keys and "opcua.lab" not in keys and "lab" not in keys:
        raise SoftSensorError(f"{key} needs opcua.lab, the node of the lab's results.")
    if "opcua.lab" in keys and key not in keys:
        raise SoftSensorError(
            "Say what the source time of opcua.lab means: opcua.lab_time=sampled if it is when the "
            "sample was drawn, or reported if it is when the result came. Or name the node that "
            "holds the sample's time."
            if key == "opcua.lab_time"
            else "Say which batch a result on opcua.lab is for: opcua.lab_batch=NODE if a node "
            "holds its name, or last if it is always the last batch that has ended."
        )
    return keys.get(key) if "opcua.lab" in keys else None


def _lab_files(keys: Keys, sensor: OneSensor) -> DataOptions:
    zone = keys.get("timezone") or sensor.file_options.get("timezone")
    if "lab" in keys and isinstance(sensor, ContinuousSensor) and not (zone or sensor.clock.zone):
        raise SoftSensorError(
            "The server's times are UTC, so say which zone those of the lab's files are in, such "
            "as timezone=Europe/Berlin."
        )
    given = {key: keys[key] for key in ("lab", *LAB_FILE_KEYS) if key in keys}
    return DataOptions(**given, timezone=zone)


def _inputs(keys: Keys, tags: tuple[str, ...]) -> tuple[str, ...]:
    """A node may be named for a tag that only another sensor has."""
    pattern = keys.get("opcua.nodes")
    if pattern and "{tag}" not in pattern:
        raise SoftSensorError("opcua.nodes needs {tag} in it, as in 'ns=2;s=Plant.{tag}'.")
    nodes = {tag: pattern.replace("{tag}", tag) for tag in tags} if pattern else {}
    for key, node in keys.items():
        if key.startswith(NODE) and (at := names.find(key.removeprefix(NODE), tags)) is not None:
            nodes[tags[at]] = node
    if missing := [tag for tag in tags if tag not in nodes]:
        raise SoftSensorError(
            f"No node is named for the tag {listed(missing, 10)}. Give a pattern, such as "
            f"{argument('opcua.nodes=ns=2;s=Plant.{tag}')}, or one node: "
            f"{argument(f'{NODE}{missing[0]}=ns=2;i=7')}."
        )
    return tuple(nodes[tag] for tag in tags)


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise SoftSensorError("Give the page's port, as in page=8050 or page=127.0.0.1:8050.")
    return host.strip("[]") or LOOPBACK[0], int(port)
