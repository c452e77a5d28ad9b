"""Lets several targets share one reading of the same files."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, TypeVar, cast

from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions

Reader = TypeVar("Reader", bound=Callable[..., Any])


@dataclass
class _Reading:
    hints: Mapping[str, Mapping[str, Any]]
    answers: dict[str, Any] = field(default_factory=dict)


_READING: ContextVar[_Reading | None] = ContextVar("reading", default=None)


@contextmanager
def reading_once(hints: Mapping[str, Mapping[str, Any]]) -> Iterator[None]:
    """All reading within must be of one `process`, under the same keys but for the target's.

    `hints` has an entry for each target, with what its earlier files were found to use.
    """
    token = _READING.set(_Reading(hints))
    try:
        yield
    finally:
        _READING.reset(token)


def reads_several() -> bool:
    return _READING.get() is not None


def shared(read: Reader) -> Reader:
    """Within `reading_once`, a repeated request gets the first one's answer, notes and hints.

    A request for one target's column is answered with the columns of all the targets.
    """

    @wraps(read)
    def once(source: Any, request: Any, options: DataOptions, notes: Notes, *more: Any) -> Any:
        if (reading := _READING.get()) is None:
            return read(source, request, options, notes, *more)
        target, targets = request.target, {}
        if target in reading.hints:
            targets = {name: Notes(deepcopy(dict(own))) for name, own in reading.hints.items()}
            tags = [name for name in request.wanted if name not in targets]
            request = replace(request, wanted=[*tags, *targets], target=None)
        if (key := repr((read.__name__, request, more))) not in reading.answers:
            own = Notes(deepcopy(notes.hints), targets=targets)
            answer = read(source, request, options, own, *more)
            reading.answers[key] = answer, replace(own, hints=_news(own.hints, notes.hints))
        answer, found = reading.answers[key]
        for part in (found.targets.get(target, Notes()), found):
            notes.entries |= part.entries
            for name, hint in deepcopy(part.hints).items():
                is_table = isinstance(hint, dict)
                notes.hints[name] = notes.hints.get(name, {}) | hint if is_table else hint
        return answer

    return cast(Reader, once)


def _news(after: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    """What reading added to the hints. Those from before may belong to one target."""
    return {
        key: _news(value, before[key]) if isinstance(value, dict) and key in before else value
        for key, value in after.items()
        if key not in before or value != before[key]
    }
