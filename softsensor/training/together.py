"""Lets fits that are written as plain functions share their stacks.

Each fit runs in a greenlet, which pauses in `train_members` until the others have asked for their
members too. Only one runs at any time, so the results do not depend on timing.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from greenlet import getcurrent

from softsensor.training.member import Member, Trained
from softsensor.training.network import SavedModule
from softsensor.training.stacks import PausedFit, run_fit

Result = TypeVar("Result")


def train_members(members: list[Member]) -> list[Trained]:
    """Trains the members, in stacks with those of any fits that run beside this one."""
    fit = getcurrent()
    if isinstance(fit, PausedFit) and fit.parent is not None:
        return fit.parent.switch(members)
    return run_fit(partial(train_members, members))


def train_modules(members: list[Member]) -> list[SavedModule]:
    """The same, with each result as a module that is ready to predict and to be saved."""
    pairs = zip(members, train_members(members), strict=True)
    return [SavedModule(member.architecture, trained.tensors) for member, trained in pairs]


def fit_together(fits: Iterable[Callable[[], Result]]) -> list[Result]:
    """The results of these fits, whose networks train in common stacks."""
    paused = [PausedFit(fit) for fit in fits]
    latest: list[Any] = [fit.switch() for fit in paused]  # its members, or else its result
    while waiting := [index for index, fit in enumerate(paused) if not fit.dead]:
        trained = iter(train_members([member for index in waiting for member in latest[index]]))
        for index in waiting:
            latest[index] = paused[index].switch([next(trained) for _ in latest[index]])
    return latest
