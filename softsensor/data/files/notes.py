"""What reading found out: sentences for the user, and hints for reading more such files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

_SHOWN = 5  # examples in a sentence


@dataclass
class Notes:
    # What earlier files were found to use. A hint settles only what a file leaves open.
    hints: dict[str, Any] = field(default_factory=dict)
    entries: dict[str, tuple[int, dict[str, None]]] = field(default_factory=dict)

    def add(self, sentence: str) -> None:
        self.entries.setdefault(sentence, (0, {}))

    def count(self, what: str, number: int, examples: Iterable[object] = ()) -> None:
        """Add to a tally, which is worded as "what: 12 (examples)."."""
        if number:
            total, seen = self.entries.get(what, (0, {}))
            self.entries[what] = total + int(number), seen | dict.fromkeys(map(str, examples))

    def name(self, what: str, names: Iterable[str]) -> None:
        """Add to a list of names, which is worded as "what: a, b."."""
        if new := dict.fromkeys(names):
            self.entries[what] = 0, self.entries.get(what, (0, {}))[1] | new

    def sentences(self) -> tuple[str, ...]:
        return tuple(_sentence(what, *entry) for what, entry in self.entries.items())


def listed(names: Iterable[object], most: int = _SHOWN) -> str:
    texts = [repr(str(name)[:60]) for name in names]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def _sentence(what: str, total: int, examples: dict[str, None]) -> str:
    if total and examples:
        return f"{what}: {total:,} (such as {listed(list(examples)[:_SHOWN])})."
    if total:
        return f"{what}: {total:,}."
    return f"{what}: {listed(examples, 2 * _SHOWN)}." if examples else what
