"""What reading found out: sentences for the user, and hints for reading more such files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from softsensor.data.options import DataOptions

_SHOWN = 5  # examples in a sentence
SPARE_TAGS = "spare_tags"  # in the file options of a formula: the tags that it does not use
_LASTING_KEYS = (
    "timezone",
    "lab_timezone",
    "encoding",
    "good_quality",
    "lab_where",
    "sheet",
    "lab_sheet",
)


@dataclass
class Notes:
    # What earlier files were found to use. A hint settles only what a file leaves open.
    hints: dict[str, Any] = field(default_factory=dict)
    entries: dict[str, tuple[int, dict[str, None]]] = field(default_factory=dict)
    targets: dict[str, "Notes"] = field(default_factory=dict)  # of several that are read at once

    def by_target(self, target: str | None) -> dict[str, "Notes"]:
        """The columns of lab results among the readings, each with the notes that it goes in."""
        return self.targets or ({} if target is None else {target: self})

    def add(self, sentence: str) -> None:
        self.entries.setdefault(sentence, (0, {}))

    def count(self, what: str, number: int, examples: Iterable[object] = ()) -> None:
        """Add to a tally, which is worded as "what: 12 (examples)."."""
        if number:
            total, seen = self.entries.get(what, (0, {}))
            self.entries[what] = total + int(number), seen | dict.fromkeys(map(str, examples))

    def total(self, what: str) -> int:
        return self.entries.get(what, (0, {}))[0]

    def name(self, what: str, names: Iterable[str]) -> None:
        """Add to a list of names, which is worded as "what: a, b."."""
        if new := dict.fromkeys(names):
            self.entries[what] = 0, self.entries.get(what, (0, {}))[1] | new

    def file_options(self, options: DataOptions) -> dict[str, Any]:
        """What a sensor remembers of how its files were read."""
        keys = (*_LASTING_KEYS, "date_order", "lab_date_order")
        return self.hints | {key: getattr(options, key) for key in keys if getattr(options, key)}

    def sentences(self) -> tuple[str, ...]:
        return tuple(_sentence(what, *entry) for what, entry in self.entries.items())


def needed_tags(tags: Sequence[str], file_options: Mapping[str, Any]) -> tuple[str, ...]:
    """Those of a sensor's tags that new data must have."""
    return tuple(tag for tag in tags if tag not in file_options.get(SPARE_TAGS, ()))


def recall(options: DataOptions, file_options: Mapping[str, Any]) -> tuple[DataOptions, Notes]:
    """The options and notes with which to read more files for a sensor."""
    lasting = [key for key in _LASTING_KEYS if key in file_options and not getattr(options, key)]
    options = replace(options, **{key: file_options[key] for key in lasting})
    return options, Notes(dict(file_options))


def listed(names: Iterable[object], most: int = _SHOWN) -> str:
    # A long name keeps both ends, since paths differ at the last.
    texts = [
        repr(one if len(one) <= 60 else f"{one[:20]}...{one[-37:]}") for one in map(str, names)
    ]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def _sentence(what: str, total: int, examples: dict[str, None]) -> str:
    if total and examples:
        return f"{what}: {total:,} (such as {listed(list(examples)[:_SHOWN])})."
    if total:
        return f"{what}: {total:,}."
    return f"{what}: {listed(examples, 2 * _SHOWN)}." if examples else what
