"""Runs each part of scripts/speed in a process of its own. Arguments name the parts to run."""

import compileall
import importlib
import multiprocessing
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor

from rich.table import Table
from threadpoolctl import threadpool_info

import softsensor
from scripts import speed
from softsensor.report.terminal import console


def measure(part: str) -> list[tuple[str, str, str]]:
    return importlib.import_module(f"scripts.speed.{part}").measure()


def main() -> None:
    compileall.compile_dir(softsensor.__path__[0], quiet=1)  # as pip does when it installs
    importlib.import_module("numpy")
    print("NumPy's BLAS kernels:", *(each.get("architecture") for each in threadpool_info()))
    for part in sys.argv[1:] or [module.name for module in pkgutil.iter_modules(speed.__path__)]:
        table = Table("What", "Measured", "Target", title=part)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            for row in process.submit(measure, part).result():
                table.add_row(*row)
        console().print(table)


if __name__ == "__main__":
    main()
