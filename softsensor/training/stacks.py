"""Runs fits side by side, and trains the members that they ask for as stacks."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from greenlet import greenlet

from softsensor import storage
from softsensor.errors import SoftSensorError, unknown_name
from softsensor.training.feed import first_weights, widths
from softsensor.training.member import Member, Trained
from softsensor.training.state import State, result
from softsensor.training.threads import one_thread

# The most values (weights with Adam's moments, and activations) that one stack holds in a step.
# On a CPU, larger stacks fall out of the cache and are slower.
BUDGET = {"cpu": 1e7, "gpu": 5e8}


@dataclass(frozen=True)
class Trainer:
    accelerator: str = "auto"
    checkpoint_seconds: float = 10.0

    def device(self) -> str:
        if self.accelerator not in ("auto", *BUDGET):
            raise unknown_name("accelerator", self.accelerator, ("auto", *BUDGET))
        if self.accelerator != "cpu" and torch.cuda.is_available():
            return "gpu"
        if self.accelerator == "gpu":
            raise SoftSensorError(
                "trainer=gpu needs a CUDA GPU, and PyTorch finds none here. Use trainer=cpu."
            )
        return "cpu"


Result = TypeVar("Result")


class PausedFit(greenlet):
    """A fit that hands its members to its parent, and goes on once they are trained."""


@dataclass(eq=False)
class Job:
    """A fit in progress. It ends with a `result` or an `error`."""

    fit: Callable[[], Any]
    checkpoints: Path | None = None
    trained: list[tuple[str, Trained]] = field(default_factory=list)  # histories, for the logs
    seconds: float = 0.0  # its own work, and its share of the stacks'
    result: Any = None
    error: Exception | None = None


@dataclass(eq=False)
class _Order:
    """A member to train once, for all the jobs that asked for it."""

    member: Member
    paths: list[Path] = field(default_factory=list)
    state: State | None = None
    seconds: float = 0.0
    outcome: Trained | Exception | None = None

    def save(self, state: State) -> None:
        self.state = state
        for path in self.paths:
            storage.save(state, path, durable=False)


Progress = Callable[[str, float], None]  # what is being trained, and the share that is done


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
        digests: dict[int, Any] = {}
        for job, reply in replies.items():
            started = time.perf_counter()
            try:
                latest = _resume(paused[job], reply)
                if not paused[job].dead:
                    waiting[job] = [_order(member, job, orders, digests) for member in latest]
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
            job.trained += [
                (order.member.name, Trained({}, order.outcome.best_epoch, order.outcome.history))
                for order in asked
                if isinstance(order.outcome, Trained)
            ]


def _resume(fit: PausedFit, reply: list[Any] | None) -> Any:
    """The members that the fit asks for next, or its result."""
    if reply is None:
        return fit.switch()
    errors = [outcome for outcome in reply if isinstance(outcome, Exception)]
    return fit.throw(errors[0]) if errors else fit.switch(reply)


def _order(member: Member, job: Job, orders: dict[str, _Order], digests: dict[int, Any]) -> _Order:
    """A member is known by its content, so changed data or settings never find a checkpoint."""
    data = [member.train, member.validation or {}, member.start or {}]
    for values in (values for part in data for values in part.values()):
        if id(values) not in digests:
            digests[id(values)] = (storage.fingerprint(values), values)  # holds on to the id
    named = [{name: digests[id(values)][0] for name, values in part.items()} for part in data]
    key = storage.fingerprint([repr(member.network), member.schedule, member.seed, named])
    order = orders.setdefault(key, _Order(member))
    if job.checkpoints:
        path = job.checkpoints / f"{member.name}-{key}.safetensors"
        order.paths.append(path)
        if order.state is None and path.exists():
            try:
                order.state = storage.load(path)
            except SoftSensorError:  # cut short by a power failure: train it again
                path.unlink()
    return order


def _train(orders: list[_Order], trainer: Trainer, progress: Progress) -> None:
    groups: dict[Hashable, list[_Order]] = defaultdict(list)
    for order in orders:
        if order.state and order.state.running is None:
            order.outcome = result(order.member, order.state)
        else:
            groups[_stack_key(order)].append(order)
    if not groups:
        return
    from softsensor.training.loop import train_stack  # Lightning is slow to import

    total = sum(order.member.schedule.epochs for group in groups.values() for order in group)
    done = 0

    def train(stack: list[_Order]) -> None:
        def save(states: list[State]) -> None:
            for order, state in zip(stack, states, strict=True):
                order.save(state)

        def advance() -> None:
            nonlocal done
            done += len(stack)
            progress(stack[0].member.name, done / total)

        members = [order.member for order in stack]
        states = [order.state for order in stack if order.state] or None
        seconds = trainer.checkpoint_seconds if stack[0].paths else math.inf
        started = time.perf_counter()
        states = train_stack(members, states, trainer.device(), seconds, save, advance)
        save(states)
        for order, state in zip(stack, states, strict=True):
            order.outcome = result(order.member, state)
            order.seconds = (time.perf_counter() - started) / len(stack)

    for group in groups.values():
        try:
            for stack in _split(group, BUDGET[trainer.device()]):
                train(stack)
        except Exception as error:
            for order in group:
                order.outcome = order.outcome or error


def _stack_key(order: _Order) -> Hashable:
    member = order.member
    shapes = tuple(
        (name, values.shape)
        for data in (member.train, member.validation or {})
        for name, values in data.items()
    )
    epoch = order.state.epoch if order.state else 0
    return member.network, member.schedule, member.needed, shapes, widths(member), epoch


def _split(group: list[_Order], budget: float) -> list[list[_Order]]:
    member = group[0].member
    weights = first_weights(member).values()
    units = sum(weight.shape[0] for weight in weights if weight.dim())
    values = 5 * sum(weight.numel() for weight in weights) + 2 * units * widths(member)[0]
    stacks = min(len(group), math.ceil(len(group) * values / budget))
    size = math.ceil(len(group) / stacks)
    return [group[start : start + size] for start in range(0, len(group), size)]
