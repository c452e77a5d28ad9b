"""The error that users are meant to read, and text that is safe to show them."""

import difflib
import importlib
import re
import shlex
import sys
from collections.abc import Iterable

# Control characters, line separators, the marks that reverse text, and those that XML forbids.
CONTROL = r"[\x00-\x1f\x7f-\x9f" "\u2028-\u202e\u2066-\u2069\ufffe\uffff]+"


class SoftSensorError(ValueError):
    """A problem that the user can mend. Its message names the cause and the mend."""


def printable(text: str) -> str:
    """With a space for each run of control characters, and none at the ends."""
    return re.sub(CONTROL, " ", text).strip()


def unknown_name(kind: str, name: str, known: Iterable[str]) -> SoftSensorError:
    """An error for a name that does not exist, with the nearest ones that do."""
    by_similarity = sorted(
        known, key=lambda other: -difflib.SequenceMatcher(None, name.lower(), other.lower()).ratio()
    )
    nearest = ", ".join(repr(other) for other in by_similarity[:15])
    return SoftSensorError(f"Unknown {kind} {name!r}. Nearest first: {nearest}.")


def argument(text: str) -> str:
    """A `key=value` for a hint, quoted so that the user can paste it into this system's shell."""
    if sys.platform != "win32" or shlex.quote(text) == text:
        return shlex.quote(text)
    return '"' + text.replace('"', '""') + '"'  # for both cmd and PowerShell


def require_extra(extra: str, *modules: str) -> None:
    """Say what to install if an optional dependency is absent."""
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise SoftSensorError(
                f"This needs {module}, from the {extra!r} extra. "
                f'In the softsensor folder, run: pip install ".[{extra}]"'
            ) from error


def describe(error: BaseException) -> str:
    if isinstance(error, SoftSensorError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + (f": {error.filename}" if error.filename else "")
    return f"{type(error).__name__}: {error}"
