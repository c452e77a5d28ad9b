"""Prints pip constraints that hold each dependency at its declared minimum."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"].values()
    versions = {}
    for requirement in (each for group in (project["dependencies"], *extras) for each in group):
        if found := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
            versions[found[1]] = found[2]
    versions |= dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().split())
    print(*(f"{name}=={version}" for name, version in versions.items()), sep="\n")


if __name__ == "__main__":
    main()
