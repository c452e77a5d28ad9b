"""Makes the engine of a sensor's kind, from those of a config's keys that are for it."""

from collections.abc import Sequence

from softsensor.data import names
from softsensor.deploy.live.config import Entry
from softsensor.deploy.live.engines.base import Engine
from softsensor.deploy.live.engines.continuous import ContinuousEngine
from softsensor.deploy.live.engines.final import FinalEngine
from softsensor.deploy.live.engines.trajectory import TrajectoryEngine
from softsensor.deploy.live.settings import NODE, has_times, read_settings, unfit_keys
from softsensor.deploy.live.state import LiveState
from softsensor.errors import SoftSensorError
from softsensor.sensor.batch.sensor import BatchSensor
from softsensor.sensor.continuous import ContinuousSensor


def new_engine(state: LiveState, entry: Entry, sensors: int) -> Engine:
    """Shared keys that are for another kind of sensor are passed over."""
    unfit = unfit_keys(state.sensor)
    keys = entry.keys_for(state.sensor.target.name) | state.nodes
    if "row_time" in entry.shared and has_times(state.sensor):
        unfit += ("row_time",)
    keys = {key: value for key, value in keys.items() if key not in unfit}
    settings = read_settings(keys, state.sensor, sensors)
    if state.unit not in (0, settings.unit):
        raise SoftSensorError("The folder's state has another row_time. Choose another out.")
    state.unit = settings.unit
    if isinstance(state.sensor, ContinuousSensor):
        return ContinuousEngine(state, settings)
    is_final = isinstance(state.sensor, BatchSensor)
    return FinalEngine(state, settings) if is_final else TrajectoryEngine(state, settings)


def known_tags(engines: Sequence[Engine]) -> list[str]:
    """Those that a config may name, which include the tags that a formula does not read."""
    return [*dict.fromkeys(tag for one in engines for tag in (*one.tags, *one.sensor.tags))]


def check_own_keys(entry: Entry, engines: Sequence[Engine], was_replaced: bool) -> None:
    """After a hand-over, the config may name nodes of tags that no sensor has any more."""
    tags = known_tags(engines)
    for key in entry.own:
        if key.startswith(NODE) and not was_replaced:
            names.require("tag", key.removeprefix(NODE), tags)
        elif all(key in unfit_keys(each.sensor) for each in engines):
            raise SoftSensorError(f"{key} is not for a sensor of this kind. Leave it out.")
