"""Asks the service that runs a live folder to change its sensors. The request is a file there."""

import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from softsensor import storage
from softsensor.deploy.live.folder import load_state, load_trained, states_in
from softsensor.deploy.live.settings import tags_of
from softsensor.deploy.live.state import PREVIOUS, PUBLISHING, SHADOW, LiveState
from softsensor.errors import SoftSensorError, argument

REQUEST = "request.safetensors"
_LOOK_EVERY = 0.1  # seconds


@dataclass(eq=False)
class Request(storage.Stored, id="handover_request"):
    """`role` names the sensor that it is about. A new one, `state`, becomes the shadow."""

    role: str
    action: str  # try, publish or drop
    state: LiveState | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


class Roles(NamedTuple):
    """The sensors of a live folder, each as its id and the file that it came from."""

    publishing: tuple[str, str]
    shadow: tuple[str, str] | None
    previous: tuple[str, str] | None
    waiting: str  # what has been asked for and is not done yet, as a sentence; or empty


def new_request(file: Path, action: str, nodes: dict[str, str]) -> Request:
    """For the trained sensor in `file`, which is copied, so that it may be deleted afterwards."""
    sensor, identity = load_trained(file), storage.saved_fingerprint(file, "sensor")
    return Request(SHADOW, action, LiveState(sensor, identity, 0, source=str(file), nodes=nodes))


def check(request: Request, states: dict[str, LiveState]) -> None:
    if request.state is None:
        if request.role not in states:
            raise SoftSensorError(f"This folder has no {request.role} sensor.")
        return
    old, new = states[PUBLISHING].sensor, request.state.sensor
    if request.state.trained == states[PUBLISHING].trained:
        raise SoftSensorError(f"{request.state.source} is the sensor that publishes already.")
    if type(new) is not type(old) or new.target.name != old.target.name:
        raise SoftSensorError(
            f"A successor must predict {old.target.name!r} for the same kind of process, and "
            f"{request.state.source} does not. Run it as a sensor of its own."
        )
    for name, unit in _units(new).items():
        if unit != _units(old).get(name, unit):
            raise SoftSensorError(
                f"The successor has {name!r} in {unit}, and the live sensor has it in "
                f"{_units(old)[name]}. Train it on data in the server's units."
            )


def send(folder: Path, request: Request, seconds: float) -> None:
    """Waits so long for a running service's answer, and raises it if that is a refusal."""
    check(request, states_in(load_state(folder))[0])
    if (folder / REQUEST).exists():
        raise SoftSensorError(
            "An earlier request still waits for the service. To withdraw it, delete "
            f"{folder / REQUEST}."
        )
    storage.save(request, folder / REQUEST)
    deadline = time.monotonic() + seconds * _is_served(folder)
    while (folder / REQUEST).exists() and time.monotonic() < deadline:
        time.sleep(_LOOK_EVERY)
    answered, refusal = states_in(load_state(folder))[1].answer
    if answered == request.id and refusal:
        raise SoftSensorError(refusal)


def roles(folder: Path) -> Roles:
    is_asked = (folder / REQUEST).exists()
    states, record = states_in(load_state(folder))
    named = {role: (state.id, state.source) for role, state in states.items()}
    waiting = ""
    if is_asked:
        waiting = "The request waits until the service runs and is connected."
    elif record.successor:
        waiting = (
            f"The {record.successor} sensor takes over as soon as it is warm. To call that off, "
            f"give {argument(f'drop={record.successor}')}."
        )
    return Roles(named[PUBLISHING], named.get(SHADOW), named.get(PREVIOUS), waiting)


def _units(sensor: Any) -> dict[str, str]:
    units = sensor.units | {sensor.target.name: sensor.target.unit}
    return {name: units[name] for name in (*tags_of(sensor), sensor.target.name) if units.get(name)}


def _is_served(folder: Path) -> bool:
    try:
        with storage.locked(folder, ""):
            return False
    except SoftSensorError:
        return True
