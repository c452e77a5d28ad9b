"""One named sensor of a service: its folder, and an engine for each role that is filled."""

import copy
import logging
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from softsensor import storage
from softsensor.data.clock import SECOND
from softsensor.deploy.live import handover, logs
from softsensor.deploy.live.config import Entry
from softsensor.deploy.live.engines.base import Engine, Output, Receipt, Result, Sample
from softsensor.deploy.live.engines.choice import check_own_keys, new_engine
from softsensor.deploy.live.folder import (
    Folder,
    earlier_state,
    load_state,
    load_trained,
    part_for,
    states_in,
)
from softsensor.deploy.live.lab_files import LabFiles
from softsensor.deploy.live.settings import LiveSettings
from softsensor.deploy.live.state import PREVIOUS, PUBLISHING, SHADOW, LiveState
from softsensor.deploy.live.targets import entries_by_target
from softsensor.errors import SoftSensorError, describe, printable
from softsensor.evaluation.run_folder import sensor_path
from softsensor.sensor.targets.several import MultiTargetSensor

RETRY_POLLS = 60  # after which whatever has failed is tried again
_TREND = 120  # logged predictions that the page shows


class LiveSensor:
    """It does no input or output but that of its folder and the lab's files."""

    def __init__(self, entry: Entry, sensors: int = 1) -> None:
        """`sensors` is how many the service has."""
        self.entry, self.name, self.sensors = entry, entry.name, sensors
        self.log = logging.getLogger(__name__).getChild(entry.name or "_")
        self.log.filters = [self._with_name]
        self.engines: dict[str, Engine] = {}  # by role; empty until it is open
        self.outputs: dict[str, Output] = {}
        self.problem = ""  # why it does not publish
        self.fault = ""  # why an engine rests
        self.now = 0  # the plant's time at the last poll
        self.trend: deque[tuple[str, float]] = deque(maxlen=_TREND)  # times as in the logs
        self.lab_files: LabFiles | None = None
        self.resting: dict[str, float] = {}  # the roles whose engine has failed, and until when
        self._behind: set[str] = set()  # the roles whose state may lack what is logged
        self._to_offer: set[str] = set()  # and those that have not had all of the lab's files
        self._logged: dict[str, Any] = {}  # what the last line of each role stood for
        self.siblings: list[LiveSensor] = []  # those of the same trained sensor's other targets
        self._is_news = False
        self._lock = ExitStack()

    @property
    def settings(self) -> LiveSettings:
        return self.engines[PUBLISHING].settings

    def open(self) -> list["LiveSensor"]:
        """Takes the folder's lock, and the state that an earlier run has left there.

        If it has several targets, it stays closed, and returns the live sensors to run instead.
        """
        keys = self.entry.shared | self.entry.own
        if "sensor" not in keys:
            raise SoftSensorError(
                "Name a run's folder or a saved sensor, such as sensor=outputs/RUN."
            )
        file = sensor_path(Path(keys["sensor"]).expanduser(), keys.get("state", "final"))
        identity = storage.saved_fingerprint(file, "sensor")
        path = Path(keys.get("out", f"outputs/live-{identity[:8]}")).expanduser()
        with ExitStack() as lock:
            lock.enter_context(storage.locked(path, "Choose another out."))
            if not (saved := earlier_state(path, identity)):
                trained = load_trained(file)
                if isinstance(trained, MultiTargetSensor) and not self.entry.target:
                    return self._by_target(entries_by_target(self.entry, trained, path))
                saved = LiveState(part_for(trained, self.entry.target), identity, 0)
            saved.source = saved.source or str(file)
            self.folder = Folder(path, saved, self.log, self.sensors)
            engines = {role: self.engine_for(state) for role, state in self.folder.states.items()}
            check_own_keys(self.entry, list(engines.values()), bool(self.folder.record.known))
            if saved.origin is None:
                self.folder.save(urgent=True)
            self.engines, self._behind, self._lock = engines, set(engines), lock.pop_all()
        if saved.trained != identity:
            self.log.info("%s publishes, since it has taken over from %s.", saved.source, file)
        if self.settings.lab_files.lab:
            self.lab_files = LabFiles(saved.sensor, self.settings, self.log)
        past = logs.read_log(path / logs.PREDICTIONS, only_tail=True).tail(_TREND)
        times = map(logs.utc_text, past["time"].array.asi8.tolist())
        self.trend.extend(zip(times, past["prediction"].tolist(), strict=True))
        return []

    def close(self, has_published: bool) -> None:
        with self._lock:
            for role in list(self.engines):
                with self.guard(role) as engine:
                    engine.flush()
            if has_published:
                self.folder.log_event(self.now or time.time_ns(), "stopped")
            if self.engines:
                self._record()
                self.folder.save(urgent=True)
            self.engines = {}

    def engine_for(self, state: LiveState) -> Engine:
        return new_engine(state, self.entry, self.sensors)

    def roles_at_work(self) -> list[str]:
        return [role for role in self.engines if role not in self.resting]

    def wake(self) -> bool:
        """Ends the rests that are over, and says whether the publishing sensor's was one."""
        over = [role for role, until in self.resting.items() if time.monotonic() >= until]
        for role in over:
            del self.resting[role]
        self.replay_own_log(self.now)
        return PUBLISHING in over

    @contextmanager
    def guard(self, role: str) -> Iterator[Engine]:
        """An engine that fails may be half updated, so it goes back to its saved state."""
        try:
            yield self.engines[role]
        except Exception as error:
            fault = f"The {role} sensor has failed: {printable(describe(error))}"
            if fault != self.fault:
                self.log.warning("%s It will start again from its saved state.", fault)
            self.fault = fault
            state = self.folder.states[role] = states_in(load_state(self.folder.path))[0][role]
            self.engines[role] = self.engine_for(state)
            self.resting[role] = time.monotonic() + RETRY_POLLS * self.settings.period / SECOND
            self._behind.add(role)
            self._to_offer.add(role)

    def replay_own_log(self, now: int) -> None:
        """Takes the readings that were logged after the state was last saved."""
        for role in self._behind.intersection(self.roles_at_work()):
            self._behind.remove(role)
            with self.guard(role) as engine:
                readings = logs.daily_readings(
                    self.folder.of(role), engine.logged_from(now), engine.labels
                )
                self._expect_others(engine, only_tail=True)
                engine.replay(now, readings, None)

    def take_results(self, results: Sequence[Result], after_outage: bool) -> None:
        for role in self.roles_at_work():
            with self.guard(role) as engine:
                for result in results:
                    self._is_news |= engine.take_result(result, after_outage)

    def take_other(self, target: str, result: Receipt) -> None:
        """Takes a result of another target, which this one's model may draw on."""
        for role in self.roles_at_work():
            with self.guard(role) as engine:
                self._is_news |= engine.take_other(target, result)

    def poll(self, now: int, samples: Mapping[str, Sample], stalled: int = 0) -> Output:
        """Returns what to publish. Whatever changes that is on the disk first."""
        self.now = now
        if self.lab_files:
            self._take_lab_files(self.lab_files)
        self.outputs = {role: Output(now, "stopped") for role in self.resting}
        for role in self.roles_at_work():
            self.outputs[role] = self._poll(role, samples, stalled)
        self.fault = self.fault if self.resting else ""
        if self.folder.record.successor and self._may_take_over(self.folder.record.successor):
            self._take_over(samples, stalled)
        self._record()
        return self.outputs[PUBLISHING]

    def show(self, status: str) -> Output:
        """Logs and returns an output that has no value."""
        self.outputs = dict.fromkeys(self.engines, Output(self.now or time.time_ns(), status))
        self._record()
        return self.outputs[PUBLISHING]

    def warm(self, engine: Engine, only_tail: bool = False) -> None:
        """Replays the publishing sensor's logs to one that is not in the folder yet."""
        now, path = self.now, self.folder.path
        readings = logs.daily_readings(path, engine.logged_from(now), engine.labels)
        self._expect_others(engine, only_tail)
        engine.replay(now, readings, logs.read_results(path, only_tail))

    def answer(self, request: handover.Request, engine: Engine | None, refusal: str = "") -> None:
        """Does what was asked, in one save. `engine` is the warm one of a new sensor."""
        folder, record, role = self.folder, self.folder.record, request.role
        if refusal:
            self.log.warning("The hand-over is refused. %s", refusal)
        else:
            if role in self.engines and (engine or request.action == "drop"):
                folder.note_event(self.now, "dropped", folder.states.pop(role))
                del self.engines[role]
                self.resting.pop(role, None)
                record.successor = "" if record.successor == role else record.successor
            if engine:
                engine.state.inbox = copy.deepcopy(folder.states[PUBLISHING].inbox)
                self.engines[role], folder.states[role] = engine, engine.state
                folder.note_event(self.now, SHADOW, engine.state)
            if request.action == "publish":
                record.successor = role
        record.answer = request.id, refusal
        folder.save(urgent=True)

    def _by_target(self, entries: Sequence[Entry]) -> list["LiveSensor"]:
        parts = [LiveSensor(entry, self.sensors + len(entries) - 1) for entry in entries]
        for part in parts:
            part.siblings = [other for other in parts if other is not part]
        return parts

    def _expect_others(self, engine: Engine, only_tail: bool) -> None:
        for sibling in self.siblings:
            lab = logs.read_results(Path(sibling.entry.own["out"]), only_tail)
            engine.expect_other(sibling.entry.target, lab)

    def _poll(self, role: str, samples: Mapping[str, Sample], stalled: int) -> Output:
        with self.guard(role) as engine:
            return engine.poll(
                self.now, [samples[text] for text in engine.settings.inputs], stalled
            )
        return Output(self.now, "stopped")

    def _take_lab_files(self, files: LabFiles) -> None:
        batches = [(batch.name, batch.start) for batch in self.folder.states[PUBLISHING].batches]
        if files.update(self.now, batches):
            self._to_offer = set(self.engines)
        for role in self._to_offer.intersection(self.roles_at_work()):
            with self.guard(role) as engine:
                is_news, has_more = engine.take_listed(self.now, files.listed)
                self._is_news |= is_news
                if not has_more:
                    self._to_offer.remove(role)

    def _may_take_over(self, role: str) -> bool:
        """Once it is as warm as the sensor that publishes. Going back never waits."""

        def warmth(role: str) -> int:
            output = self.outputs[role]
            is_cold = output.status == "warming_up" or not self.engines[role].is_warm(self.now)
            return 0 if output.quality == "bad" else 1 if is_cold else 2

        return role not in self.resting and (role == PREVIOUS or warmth(role) >= warmth(PUBLISHING))

    def _take_over(self, samples: Mapping[str, Sample], stalled: int) -> None:
        """The successor starts at the published value, and reaches its own over the ramp."""
        folder, record, role = self.folder, self.folder.record, self.folder.record.successor
        old, new = self.outputs[PUBLISHING], self.outputs[role]
        self._record()
        if role == SHADOW and PREVIOUS in self.engines:
            folder.note_event(self.now, "dropped", folder.states[PREVIOUS])
        by_role: list[dict[str, Any]] = [self.engines, folder.states, self.outputs]
        for table in by_role:
            table[PUBLISHING], table[PREVIOUS] = table.pop(role), table[PUBLISHING]
        self.resting.pop(PREVIOUS, None)
        if PUBLISHING in self.resting:
            self.resting[PREVIOUS] = self.resting.pop(PUBLISHING)
        state, self._to_offer = folder.states[PUBLISHING], set(self.engines)
        record.known = [*dict.fromkeys([*record.known, folder.states[PREVIOUS].trained])]
        record.successor, self._logged = "", {}
        folder.note_event(self.now, "went_back" if role == PREVIOUS else "took_over", state)
        if "bad" not in (old.quality, new.quality):
            state.ramps.append((self.now, new.numbers[0] - old.numbers[0]))
        folder.save(urgent=True)
        self.outputs[PUBLISHING] = self._poll(PUBLISHING, samples, stalled)
        self.log.info("The sensor %s, from %s, publishes now.", state.id, state.source)

    def _record(self) -> None:
        """Logs readings, results, and a line for each step and each change of status."""
        has_moved = False
        for role, engine in self.engines.items():
            if engine.rows:
                self.folder.log_readings(role, engine)
                has_moved = True
            while engine.receipts:
                self.folder.note_result(role, self.now, result := engine.receipts.pop(0))
                for sibling in self.siblings if role == PUBLISHING else ():
                    sibling.take_other(engine.sensor.target.name, result)
        if has_moved or self._is_news or self.folder.lines:
            self.folder.save(urgent=self._is_news)
            self._is_news = False
        for role, output in self.outputs.items():
            before = self._logged.get(role)
            if role not in self.engines:
                continue
            line = self._logged[role] = self.engines[role].line, output.status, output.quality
            if line != before:
                self.folder.log_output(role, output)
            if line != before and role == PUBLISHING:
                self.trend.append((logs.utc_text(output.time), output.numbers[0]))
                if not before or line[1:] != before[1:]:
                    blame = printable(f": {', '.join(output.blame[:5])}" if output.blame else "")
                    self.log.info("Status %s (%s)%s.", output.status, output.quality, blame)

    def _with_name(self, record: logging.LogRecord) -> bool:
        if self.name:
            record.msg, record.args = f"{self.name}: {record.getMessage()}", ()
        return True
