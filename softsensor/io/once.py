"""Lets several targets share one reading of the same files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast

from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions

Reader = TypeVar("Reader", bound=Callable[..., Any])

_READ: ContextVar[dict[str, Any] | None] = ContextVar("read", default=None)


@contextmanager
def reading_once() -> Iterator[None]:
    """All reading within must be of one `process`, under the same keys but for the target's."""
    token = _READ.set({})
    try:
        yield
    finally:
        _READ.reset(token)


def shared(read: Reader) -> Reader:
    """Within `reading_once`, a repeated request gets the first one's answer, notes and hints."""

    @wraps(read)
    def once(source: Any, request: Any, options: DataOptions, notes: Notes, *more: Any) -> Any:
        if (answers := _READ.get()) is None:
            return read(source, request, options, notes, *more)
        key = repr((read.__name__, replace(request, wanted=sorted(request.wanted)), more))
        if key not in answers:
            own = Notes(deepcopy(notes.hints))
            answer = read(source, request, options, own, *more)
            answers[key] = answer, own.entries, _news(own.hints, notes.hints)
        answer, entries, hints = answers[key]
        notes.entries |= entries
        for name, hint in deepcopy(hints).items():
            notes.hints[name] = notes.hints.get(name, {}) | hint if isinstance(hint, dict) else hint
        return answer

    return cast(Reader, once)


def _news(after: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    """What reading added to the hints. Those from before may belong to one target."""
    return {
        key: _news(value, before[key]) if isinstance(value, dict) and key in before else value
        for key, value in after.items()
        if key not in before or value != before[key]
    }
