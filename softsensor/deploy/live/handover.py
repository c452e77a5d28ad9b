"""Asks the service that runs a live folder to change its sensors. The request is a file there."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from softsensor import storage
from softsensor.deploy.live.folder import load_state, load_trained, part_for, states_in
from softsensor.deploy.live.settings import kind_of, tags_of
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
    """The sensors of a live folder.

    Attributes:
        publishing, shadow, previous: Each one's id and the file that it came from, or None.
        waiting: What has been asked for and is not done yet, as a sentence. It is otherwise empty.
    """

    publishing: tuple[str, str]
    shadow: tuple[str, str] | None
    previous: tuple[str, str] | None
    waiting: str


def check(request: Request, states: dict[str, LiveState]) -> None:
    if request.state is None:
        if request.role not in states:
            raise SoftSensorError(f"This folder has no {request.role} sensor.")
        return
    old, new = states[PUBLISHING].sensor, request.state.sensor
    if request.state.trained == states[PUBLISHING].trained:
        raise SoftSensorError(f"{request.state.source} is the sensor that publishes already.")
    if kind_of(new) is not kind_of(old) or new.target.name != old.target.name:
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


def send(
    folders: Sequence[Path], action: str, named: str | Path, nodes: dict[str, str], seconds: float
) -> None:
    """Asks the same in each folder. `named` is a role, or the file of a trained sensor to copy.

    It waits so long for a running service's answers, and raises one that is a refusal.
    """
    requests = {}
    for folder in folders:
        states, request = states_in(load_state(folder))[0], Request(str(named), action)
        if isinstance(named, Path):
            sensor = part_for(load_trained(named), states[PUBLISHING].sensor.target.name)
            identity = storage.saved_fingerprint(named, "sensor")
            request.role = SHADOW
            request.state = LiveState(sensor, identity, 0, source=str(named), nodes=nodes)
        check(request, states)
        if (folder / REQUEST).exists():
            raise SoftSensorError(
                "An earlier request still waits for the service. To withdraw it, delete "
                f"{folder / REQUEST}."
            )
        requests[folder] = request
    for folder, request in requests.items():
        storage.save(request, folder / REQUEST)
    deadline = time.monotonic() + seconds
    for folder, request in requests.items():
        while (folder / REQUEST).exists() and time.monotonic() < deadline and _is_served(folder):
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
