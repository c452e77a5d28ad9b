"""The keys that say which data to use and how to read it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataOptions:
    """Each field is a top-level key. Values are text, or lists of text, exactly as typed."""

    process: tuple[str, ...] = ()
    lab: tuple[str, ...] = ()
    target: str | None = None
    lab_delay: str | None = None
    batch_id: str | None = None
