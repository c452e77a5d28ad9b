"""The keys that say which data to use and how to read it."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from softsensor.data import lists
from softsensor.data.knowledge.named_keys import NAMED_KEYS, as_entries
from softsensor.errors import SoftSensorError

# With several targets, each may have its own value of these keys.
BY_TARGET = ("lab_delay", "lab_column", "bounds", "log", "typos")


def _key(help: str, many: bool = False, files: bool = False, only: str | None = None) -> Any:
    """`files`: it needs the user's own files. `only`: it needs continuous, or batch, data."""
    metadata = {"help": help, "files": files, "only": only}
    return field(default=() if many else None, metadata=metadata)


def _file_key(help: str, many: bool = False, only: str | None = None) -> Any:
    return _key(help, many, files=True, only=only)


@dataclass(frozen=True)
class DataOptions:
    """Each field is a top-level key. Values are text, or lists of text, exactly as typed."""

    process: tuple[str, ...] = _file_key("The readings: a file, a glob or a list", many=True)
    lab: tuple[str, ...] = _file_key("The lab results, unless process holds them", many=True)
    target: str | None = _key("The quality to predict, or several: [A,B]")
    lab_delay: str | None = _key("From a sample, or a batch's end, to its result: 2h, or rows")
    batch_id: tuple[str, ...] = _file_key(
        "The column that names each batch, or several: [Lot,Step]", many=True, only="batch"
    )
    grade: str | None = _file_key("The column that says what is being made")

    tags: tuple[str, ...] = _key("Use only these tags: [TI101,FI*]", many=True)
    exclude: tuple[str, ...] = _key("Leave out these tags: [AI7*]", many=True)
    start: str | None = _key("Use data from this time on: 2024-03-01", only="continuous")
    end: str | None = _key("Use data up to this time", only="continuous")
    exclude_periods: tuple[str, ...] = _key(
        "Leave out these periods: 2024-05-01..2024-05-03", many=True, only="continuous"
    )
    running: str | None = _key("When the unit runs: 'FI102>50', or none", only="continuous")
    step: str | None = _key("The step of the grid: 5min", only="continuous")
    memory: str | None = _key("How far back the model looks: 8h", only="continuous")
    hold: str | None = _key("How long a reading stands in for missing ones", only="continuous")
    test_share: str | None = _key("The share of lab results held out: 0.25", only="continuous")
    bounds: str | None = _key("The target's bounds: 0..100, 0.. or ..100")
    log: str | None = _key("true or false: whether to model the logarithm; else it is learnt")

    derived: dict[str, str] | None = _key("A calculated input: 'derived.ratio=[FI101]/[FI102]'")
    include: tuple[str, ...] = _key("Inputs that must be used", many=True, only="continuous")
    positive: tuple[str, ...] = _key(
        "Tags whose rise may only raise the prediction", many=True, only="continuous"
    )
    negative: tuple[str, ...] = _key(
        "Tags whose rise may only lower it", many=True, only="continuous"
    )
    dead_time: dict[str, str] | None = _key(
        "A tag's dead time, or its range: dead_time.TI101=20min..40min", only="continuous"
    )

    typos: str | None = _key("keep uses every lab result; by default, likely typos are set aside")
    time: tuple[str, ...] = _file_key("The time column, [Date,Time], or none", many=True)
    date_order: str | None = _file_key("dmy, mdy or ymd, for dates such as 01/04/2024")
    timezone: str | None = _file_key("The zone of times that have none: Europe/Berlin, +01:00")
    decimal: str | None = _file_key("point or comma, for numbers such as 1,234")
    separator: str | None = _file_key("comma, semicolon, tab, space, or any one character")
    encoding: str | None = _file_key("For text that is not UTF-8, UTF-16 or cp1252: cp932")
    sheet: tuple[str, ...] = _file_key("The workbook's sheets of readings", many=True)
    header_row: str | None = _file_key("The row of process that holds the names; 0 for none")
    tag_column: tuple[str, ...] = _file_key(
        "In a long file, the columns that name a series; none if wide", many=True
    )
    value_column: tuple[str, ...] = _file_key("In a long file, the columns of values", many=True)
    quality_column: str | None = _file_key("The column of quality codes, or none")
    good_quality: tuple[str, ...] = _file_key("The quality codes to keep: [192,216]", many=True)
    sentinels: tuple[str, ...] = _file_key(
        "Numbers that mean missing: [-9999,0], or none", many=True
    )

    lab_time: tuple[str, ...] = _file_key("The lab's column of sample times", many=True)
    reported: tuple[str, ...] = _file_key("The lab's column of reporting times, or none", many=True)
    lab_column: str | None = _file_key(
        "held (repeated from when reported) or sparse (at the sample time)"
    )
    lab_where: tuple[str, ...] = _file_key("Use only these lab rows: 'Point=Top'", many=True)
    lab_sheet: tuple[str, ...] = _file_key("The workbook's sheets of lab results", many=True)
    lab_date_order: str | None = _file_key("The lab's date_order, if it differs")
    lab_timezone: str | None = _file_key("The lab's timezone, if it differs")

    lab_batch_id: tuple[str, ...] = _file_key(
        "The lab's batch_id, if it differs", many=True, only="batch"
    )
    conditions: tuple[str, ...] = _file_key(
        "Columns known at a batch's start, to use as inputs", many=True, only="batch"
    )
    phase: str | None = _file_key("The column of phase names, to align by, or none", only="batch")
    indicator: str | None = _key("A tag that measures progress, to align by", only="batch")
    campaign: str | None = _file_key("The column that names each campaign", only="batch")

    def __post_init__(self) -> None:
        """Python callers may pass numbers, paths, durations, and one value in place of a list."""
        for key in fields(self):
            value = getattr(self, key.name)
            if key.name in NAMED_KEYS:
                value = as_entries(key.name, value)
            elif key.default == ():
                single = isinstance(value, str | os.PathLike) or not hasattr(value, "__iter__")
                items = () if value is None else (value,) if single else value
                value = tuple(str(item) for item in items)
            elif value is not None:
                value = _text(value, key.name)
            object.__setattr__(self, key.name, value)

    def names_batches(self) -> bool:
        """Whether a key is given that only batches have."""
        return any(getattr(self, k.name) for k in fields(self) if k.metadata["only"] == "batch")

    def check(self, kind: str, files: bool) -> None:
        """Refuse keys that would have no effect on this kind of data: continuous or batch."""
        for key in fields(self):
            if getattr(self, key.name) == key.default:
                continue
            only = key.metadata["only"] or kind
            if key.metadata["files"] and not files:
                raise SoftSensorError(
                    f"{key.name}= is for your own files, and this data set is built in. "
                    f"Add dataset={key.metadata['only'] or 'continuous or dataset=batch'}."
                )
            if only != kind:
                raise SoftSensorError(
                    f"{key.name}= is for {only} data, and this is {kind} data. "
                    f"Leave it out, or use dataset={only}."
                )


def _text(value: Any, key: str) -> str:
    """A Python value as the command line would give it."""
    if isinstance(value, Mapping):
        return lists.as_list(f"{name}={_text(own, key)}" for name, own in value.items())
    if isinstance(value, str | os.PathLike) or not hasattr(value, "__len__"):
        return "" if value is None else str(value)
    texts = [_text(item, key) for item in value]
    if key == "bounds" and not any(".." in text for text in texts):
        return "..".join(texts)
    return texts[0] if len(texts) == 1 else lists.as_list(texts)


def parse_number(text: str, key: str) -> float:
    try:
        number = float(text.replace("−", "-"))
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise SoftSensorError(f"{key} needs a number, and {text!r} is not one.")
    return number


def parse_range(text: str, key: str) -> tuple[float | None, float | None]:
    ends = re.split(r"\.\.|,", text.strip("[]() "))
    if len(ends) != 2:
        raise SoftSensorError(f"Write {key} as LOW..HIGH, such as 0..100, 0.. or ..100.")
    numbers = [
        None if end.strip().lower() in ("", "none", "null") else parse_number(end, key)
        for end in ends
    ]
    lower, upper = (
        number if number is not None and math.isfinite(number) else None for number in numbers
    )
    if lower is not None and upper is not None and lower >= upper:
        raise SoftSensorError(f"In {key}, the lower bound must come first: {text}.")
    return lower, upper
