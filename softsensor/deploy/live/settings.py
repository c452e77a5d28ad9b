"""The keys of `softsensor run`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from softsensor.data import names
from softsensor.data.clock import SECOND, parse_duration, zone_of
from softsensor.data.notes import listed
from softsensor.data.options import parse_number
from softsensor.data.record import Clock
from softsensor.errors import SoftSensorError, unknown_name
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.sensor.quantiles import check_level

PASSWORD, KEY_PASSWORD = "SOFTSENSOR_OPCUA_PASSWORD", "SOFTSENSOR_OPCUA_KEY_PASSWORD"
OUTPUTS = ("prediction", "std", "lower", "upper", "status", "heartbeat")
NODE = "opcua.node."  # followed by a tag
_FILES = ("server_certificate", "certificate", "private_key")
_OPCUA = ("endpoint", "nodes", "lab", "lab_time", "period", "clock", "max_age", "security", "user")
KEYS = (
    *(f"opcua.{key}" for key in (*_OPCUA, *_FILES)),
    *(f"opcua.output.{name}" for name in OUTPUTS),
    *("ramp", "level", "timezone", "row_time", "duration"),
)
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


@dataclass(frozen=True)
class Access:
    """How to reach the server. It holds no password."""

    endpoint: str
    security: str  # none, sign or encrypt
    user: str | None
    server_certificate: Path | None
    certificate: Path | None
    private_key: Path | None


@dataclass(frozen=True)
class LiveSettings:
    """Durations are in nanoseconds."""

    access: Access
    inputs: tuple[str, ...]  # a node for each tag
    lab: str | None
    lab_time: str | None  # sampled, reported, or the node that holds the sample's time
    outputs: dict[str, str]
    period: int
    clock: str  # server or source
    max_age: int | None
    ramp: int
    level: float
    timezone: str | None
    unit: int  # the length of one of the sensor's time units
    duration: int | None


def read_settings(keys: Mapping[str, str], sensor: ContinuousSensor) -> LiveSettings:
    def duration(key: str) -> int | None:
        length = parse_duration(keys[key], Clock(dated=True), key) if key in keys else None
        if length == 0 and key != "ramp":
            raise SoftSensorError(f"{key} must be longer than 0.")
        return length

    if sensor.clock.dated == ("row_time" in keys):
        raise SoftSensorError(
            "row_time is for sensors trained on data without times. Leave it out."
            if sensor.clock.dated
            else "This sensor was trained on data without times. Say how long one row of it "
            "lasts, such as row_time=1min."
        )
    unit = duration("row_time") or 1
    period = duration("opcua.period") or min(SECOND, sensor.grid.step * unit)
    if period > sensor.grid.step * unit:
        raise SoftSensorError(
            f"opcua.period must not pass the sensor's step, {sensor.grid.step * unit / SECOND:g}s."
        )
    if "opcua.lab" not in keys and "opcua.lab_time" in keys:
        raise SoftSensorError("opcua.lab_time needs opcua.lab, the node of the lab's results.")
    if "opcua.lab" in keys and "opcua.lab_time" not in keys:
        raise SoftSensorError(
            "Say what the source time of opcua.lab means: opcua.lab_time=sampled if it is when the "
            "sample was drawn, or reported if it is when the result came. Or name the node that "
            "holds the sample's time."
        )
    level = parse_number(keys.get("level", "0.95"), "level")
    check_level(level)
    if "timezone" in keys:
        zone_of(keys["timezone"])
    outputs = {name: keys.get(f"opcua.output.{name}") for name in OUTPUTS}
    return LiveSettings(
        access=_access(keys),
        inputs=_inputs(keys, sensor.tags),
        lab=keys.get("opcua.lab"),
        lab_time=keys.get("opcua.lab_time"),
        outputs={name: node for name, node in outputs.items() if node},
        period=period,
        clock=_choice(keys, "opcua.clock", "server", ("server", "source")),
        max_age=duration("opcua.max_age"),
        ramp=duration("ramp") or 0,
        level=level,
        timezone=keys.get("timezone"),
        unit=unit,
        duration=duration("duration"),
    )


def _choice(keys: Mapping[str, str], key: str, default: str, known: tuple[str, ...]) -> str:
    if (value := keys.get(key, default)) not in known:
        raise unknown_name(f"value of {key}", value, known)
    return value


def _inputs(keys: Mapping[str, str], tags: tuple[str, ...]) -> tuple[str, ...]:
    pattern = keys.get("opcua.nodes")
    if pattern and "{tag}" not in pattern:
        raise SoftSensorError("opcua.nodes needs {tag} in it, as in 'ns=2;s=Plant.{tag}'.")
    nodes = {tag: pattern.replace("{tag}", tag) for tag in tags} if pattern else {}
    for key, node in keys.items():
        if key.startswith(NODE):
            nodes[tags[names.require("tag", key.removeprefix(NODE), tags)]] = node
    if missing := [tag for tag in tags if tag not in nodes]:
        raise SoftSensorError(
            f"No node is named for the tag {listed(missing, 10)}. Give a pattern, such as "
            f"'opcua.nodes=ns=2;s=Plant.{{tag}}', or one node: '{NODE}{missing[0]}=ns=2;i=7'."
        )
    return tuple(nodes[tag] for tag in tags)


def _access(keys: Mapping[str, str]) -> Access:
    endpoint, user = keys.get("opcua.endpoint", ""), keys.get("opcua.user")
    if "@" in endpoint:
        raise SoftSensorError(
            f"opcua.endpoint must hold no user or password. Give opcua.user, and set {PASSWORD}."
        )
    try:
        url = urlsplit(endpoint)
        is_whole = url.scheme == "opc.tcp" and url.hostname and url.port
    except ValueError:
        is_whole = False
    if not is_whole:
        raise SoftSensorError("Name the server and its port: opcua.endpoint=opc.tcp://HOST:4840.")
    files = {
        key: Path(keys[f"opcua.{key}"]).expanduser() for key in _FILES if f"opcua.{key}" in keys
    }
    is_local = url.hostname in _LOOPBACK and not files and not user
    default = "none" if is_local else "encrypt"
    security = _choice(keys, "opcua.security", default, ("encrypt", "sign", "none"))
    if security == "none" and files:
        raise SoftSensorError(f"opcua.security=none uses no opcua.{next(iter(files))}.")
    if security != "none" and "server_certificate" not in files:
        raise SoftSensorError(
            "Give the server's certificate, which it is checked against: "
            "opcua.server_certificate=FILE. For a connection with no protection, give "
            "opcua.security=none."
        )
    if ("certificate" in files) != ("private_key" in files):
        raise SoftSensorError("Give both opcua.certificate and opcua.private_key, or neither.")
    return Access(endpoint, security, user, *(files.get(key) for key in _FILES))
