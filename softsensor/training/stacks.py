"""Runs fits side by side, and trains the members that they ask for as stacks."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from greenlet import greenlet

from softsensor import storage
from softsensor.errors import SoftSensorError
from softsensor.training.loader import widths
from softsensor.training.member import Checkpoint, History, Member, Trained, mean_history
from softsensor.training.threads import one_thread
from softsensor.training.trainer import Trainer

# The most values (weights with Adam's moments, and activations) that one stack holds in a step.
# On a CPU, larger stacks fall out of the cache and are slower.
BUDGET = {"cpu": 3.3e6, "gpu": 5e8}

Log = Callable[[str, int, History], None]  # a stack's label, the first step, and curves from there
Progress = Callable[[str, float], None]  # what is being trained, and the share that is done
Result = TypeVar("Result")


class PausedFit(greenlet):
    """A fit that hands its members to its parent, and goes on once they are trained."""


@dataclass(eq=False)
class Job:
    """A fit in progress. It ends with a `result` or an `error`."""

    fit: Callable[[], Any]
    checkpoints: Path | None = None
    log: Log | None = None
    histories: dict[str, list[History]] = field(default_factory=dict)  # by the members' name
    stacks: Counter[str] = field(default_factory=Counter)  # how many have begun, by that name
    seconds: float = 0.0  # its own work, and its share of the stacks'
    result: Any = None
    error: Exception | None = None


@dataclass(eq=False)
class _Order:
    """A member to train once, for all the jobs that asked for it."""

    member: Member
    key: str
    jobs: list[Job] = field(default_factory=list)
    checkpoint: Checkpoint | None = None
    seconds: float = 0.0
    outcome: Trained | Exception | None = None

    def paths(self) -> list[Path]:
        name = f"{self.member.name}-{self.key}.safetensors"
        return [job.checkpoints / name for job in self.jobs if job.checkpoints]


class _Stack:
    """Orders that train at once. It takes their checkpoints and their curves to their jobs."""

    def __init__(self, orders: list[_Order], seconds: float, advance: Callable[[], None]) -> None:
        self.orders, self.advance = orders, advance
        self.checkpoint_seconds = seconds if orders[0].paths() else math.inf
        self.logged = 0  # epochs
        self.places: dict[Job, list[int]] = defaultdict(list)
        for place, order in enumerate(orders):
            for job in filter(lambda job: job.log, order.jobs):
                self.places[job].append(place)
        name, self.labels = orders[0].member.name, {}
        for job in self.places:
            job.stacks[name] += 1
            self.labels[job] = name if job.stacks[name] == 1 else f"{name}_{job.stacks[name]}"

    def save(self, checkpoints: list[Checkpoint]) -> None:
        for order, checkpoint in zip(self.orders, checkpoints, strict=True):
            for path in order.paths():
                with suppress(TypeError):  # a callback's state may be more than a file can hold
                    storage.save(checkpoint, path, durable=False)

    def log_histories(self, histories: list[History]) -> None:
        new = [{name: curve[self.logged :] for name, curve in h.items()} for h in histories]
        for job, places in self.places.items():
            assert job.log
            job.log(self.labels[job], self.logged, mean_history([new[place] for place in places]))
        self.logged = len(histories[0]["rate"])

    def log_figures(self, step: int, figures: Mapping[str, float]) -> None:
        for job, label in self.labels.items():
            assert job.log
            job.log(label, step, {name: np.array([value]) for name, value in figures.items()})

    def finish(self, checkpoints: list[Checkpoint]) -> None:
        self.log_histories([checkpoint.best.history for checkpoint in checkpoints])
        for order, checkpoint in zip(self.orders, checkpoints, strict=True):
            order.outcome = checkpoint.result(order.member)


@one_thread()
def run_fit(fit: Callable[[], Result], trainer: Trainer | None = None) -> Result:
    """Runs one fit to its result."""
    (job,) = run_fits([Job(fit)], trainer or Trainer())
    if job.error:
        raise job.error
    return job.result


def run_fits(
    jobs: Sequence[Job], trainer: Trainer, progress: Progress = lambda name, share: None
) -> Iterator[Job]:
    """Yields each job as it ends. One job's failure does not touch the others."""
    trainer.device()
    replies: dict[Job, list[Any] | None] = dict.fromkeys(jobs)
    paused = {job: PausedFit(job.fit) for job in jobs}
    while replies:
        orders: dict[str, _Order] = {}
        waiting: dict[Job, list[_Order]] = {}
        digests: dict[int | str, Any] = {}
        for job, reply in replies.items():
            started = time.perf_counter()
            try:
                latest = _resume(paused[job], reply)
                if not paused[job].dead:
                    waiting[job] = [_order(each, job, trainer, orders, digests) for each in latest]
                    continue
                job.result = latest
            except Exception as error:
                job.error = error
            finally:
                job.seconds += time.perf_counter() - started
            yield job
        _train(list(orders.values()), trainer, progress)
        replies = {job: [order.outcome for order in asked] for job, asked in waiting.items()}
        for job, asked in waiting.items():
            job.seconds += sum(order.seconds for order in asked)
            for order in asked:
                if isinstance(order.outcome, Trained):
                    job.histories.setdefault(order.member.name, []).append(order.outcome.history)


def _resume(fit: PausedFit, reply: list[Any] | None) -> Any:
    """The members that the fit asks for next, or its result."""
    if reply is None:
        return fit.switch()
    errors = [outcome for outcome in reply if isinstance(outcome, Exception)]
    return fit.throw(errors[0]) if errors else fit.switch(reply)


def _order(
    member: Member, job: Job, trainer: Trainer, orders: dict[str, _Order], digests: dict[Any, Any]
) -> _Order:
    """A member is known by its content, so changed data or settings never find a checkpoint."""
    member = trainer.scheduled(member)
    data = [member.train, member.validation or {}, member.start]
    for values in (values for part in data for values in part.values()):
        if id(values) not in digests:
            digests[id(values)] = (storage.fingerprint(values), values)  # holds on to the id
    named = [{name: digests[id(values)][0] for name, values in part.items()} for part in data]
    # Equal tensors become one, so that the loader holds them once.
    train = {name: digests.setdefault(named[0][name], v) for name, v in member.train.items()}
    member = replace(member, train=train)
    settings = [member.architecture, member.schedule, member.seed, trainer.identity()]
    key = storage.fingerprint([settings, named])
    order = orders.setdefault(key, _Order(member, key))
    order.jobs.append(job)
    for path in order.paths()[-1:]:
        if order.checkpoint is None and path.exists():
            try:
                order.checkpoint = storage.load(path)
            except SoftSensorError:  # cut short by a power failure: train it again
                path.unlink()
    return order


def _train(orders: list[_Order], trainer: Trainer, progress: Progress) -> None:
    groups: dict[Hashable, list[_Order]] = defaultdict(list)
    for order in orders:
        groups[_stack_key(order, trainer)].append(order)
    total = sum(order.member.schedule.epochs for order in orders)
    done = 0

    def train(orders: list[_Order]) -> None:
        def advance() -> None:
            nonlocal done
            done += len(orders)
            progress(orders[0].member.name, done / total)

        started = time.perf_counter()
        stack = _Stack(orders, trainer.checkpoint_seconds, advance)
        checkpoints = [order.checkpoint for order in orders if order.checkpoint]
        if not checkpoints or checkpoints[0].running:
            from softsensor.training.loop import train_stack  # Lightning is slow to import

            members = [order.member for order in orders]
            settings = trainer.device(), trainer.capture, trainer.keys
            checkpoints = train_stack(members, checkpoints, stack, *settings)
            stack.save(checkpoints)
        stack.finish(checkpoints)
        for order in orders:
            order.seconds = (time.perf_counter() - started) / len(orders)

    for group in groups.values():
        try:
            for stack in _split(group, BUDGET[trainer.device()]):
                train(stack)
        except Exception as error:
            for order in group:
                order.outcome = order.outcome or error


def _stack_key(order: _Order, trainer: Trainer) -> Hashable:
    """A callback may stop or steer training, so with one, no member has neighbours."""
    member, checkpoint = order.member, order.checkpoint
    if not member.architecture.is_stacked or trainer.keys.get("callbacks"):
        return order.key
    shapes = tuple(
        (name, values.shape)
        for data in (member.train, member.validation or {})
        for name, values in data.items()
    )
    stage = checkpoint and (checkpoint.epoch, checkpoint.running is None)
    return repr(member.architecture), member.schedule, member.needed, shapes, widths(member), stage


def _split(group: list[_Order], budget: float) -> list[list[_Order]]:
    if len(group) == 1:
        return [group]
    group = sorted(group, key=lambda order: order.member.seed)  # those of a seed share their draws
    member = group[0].member
    weights = list(member.untrained().parameters())
    units = sum(weight.shape[1] for weight in weights)
    values = 5 * sum(weight.numel() for weight in weights) + 2 * units * widths(member)[0]
    stacks = min(len(group), math.ceil(len(group) * values / budget))
    size = math.ceil(len(group) / stacks)
    return [group[start : start + size] for start in range(0, len(group), size)]
