"""The keys that hold a value for each of the user's own names: `derived.NAME`, `dead_time.TAG`.

Those names may hold any character, so Hydra never sees them.
"""

from collections.abc import Mapping
from typing import Any

from softsensor.errors import SoftSensorError, argument

NAMED_KEYS = {"derived": "derived.ratio=[FI101]/[FI102]", "dead_time": "dead_time.TI101=20min..1h"}


def gathered(keys: Mapping[str, Any]) -> dict[str, Any]:
    """With each `derived.NAME` as an entry of `derived`, and so on. None removes an entry."""
    plain = dict(keys)
    for key, value in keys.items():
        group, dot, name = key.partition(".")
        if dot and group in NAMED_KEYS:
            del plain[key]
            plain[group] = as_entries(
                group, (as_entries(group, plain.get(group)) or {}) | {name: value}
            )
    return plain


def as_entries(key: str, value: Any) -> dict[str, str] | None:
    """As text by name, or None if there is none. From Python, a pair stands for a range."""
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise SoftSensorError(
            f"{key} needs a name, as in {argument(NAMED_KEYS[key])}; from Python, a dictionary."
        )
    return {
        str(name): "..".join(map(str, own)) if isinstance(own, list | tuple) else str(own)
        for name, own in value.items()
        if own is not None
    } or None
