"""The `softsensor` command. It imports little, so that help comes at once."""

import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from softsensor.errors import SoftSensorError, describe, printable, unknown_name

HELP = Path(__file__).parent / "help"  # one text for each command, whose module has its name


def main() -> None:
    gc.set_threshold(200_000, 20)  # the imports make millions of objects, and no garbage
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):  # a redirected one may lack letters such as Δ
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    gc.freeze()  # a last collection would take half a second
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Runs a command, and returns its exit status."""
    commands = sorted(path.stem for path in HELP.glob("*.txt"))
    try:
        if not arguments or arguments[0] in ("-h", "--help", "help"):
            print("Soft sensors: predict product quality from plant readings.\n")
            for command in commands:
                print(f"  softsensor {command:8} {_help(command).splitlines()[0]}")
            print("\nEach takes key=value settings. See, for example, softsensor train --help.")
            return 0
        command, *rest = arguments
        if command not in commands:
            raise unknown_name("command", command, commands)
        if {"-h", "--help"} & set(rest):
            print(_help(command))
            return 0
        return importlib.import_module(f"softsensor.cli.{command}").main(rest) or 0
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 128 + signal.SIGINT
    except (SoftSensorError, OSError, MemoryError) as error:
        if os.environ.get("SOFTSENSOR_DEBUG"):
            raise
        print("Error:", "\n".join(map(printable, describe(error).split("\n"))), file=sys.stderr)
        return 1


def _help(command: str) -> str:
    text = (HELP / f"{command}.txt").read_text(encoding="utf-8")
    if "{data_keys}" in text:
        import dataclasses
        import textwrap

        from softsensor.data.knowledge.named_keys import NAMED_KEYS
        from softsensor.data.options import DataOptions

        lines = [
            textwrap.fill(
                f"  {key.name + '.NAME' * (key.name in NAMED_KEYS):17} {key.metadata['help']}",
                100,
                subsequent_indent=" " * 20,
            )
            for key in dataclasses.fields(DataOptions)
        ]
        text = text.replace("{data_keys}", "\n".join(lines))
    return text.rstrip()
