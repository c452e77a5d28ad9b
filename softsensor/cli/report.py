"""`softsensor report`."""

from collections.abc import Sequence
from pathlib import Path

from softsensor.cli.arguments import parse_text
from softsensor.errors import SoftSensorError
from softsensor.evaluation import run_folder

KEYS = {"run": False, "latent": False, "plugins": True}


def main(words: Sequence[str]) -> None:
    bare = [word for word in words if _is_folder(word)]
    keys = parse_text([word for word in words if word not in bare], KEYS)
    folders = [*bare, keys["run"]] if "run" in keys else bare
    if len(folders) != 1:
        raise SoftSensorError("Name one run's folder, as in: softsensor report outputs/RUN")
    folder = Path(folders[0]).expanduser()
    if not folder.is_dir():
        raise SoftSensorError(f"There is no folder {folder}.")
    if (folder / run_folder.RESULTS).is_file():
        from softsensor.report.sweeps.page import write_sweep_page

        if "latent" in keys:
            raise SoftSensorError(f"{folder} is a sweep. For latent=, name one job's folder in it.")
        write_sweep_page(folder)
    else:
        metrics = run_folder.read_metrics(folder)
        if "health" in metrics:
            raise SoftSensorError(f"{folder} is a check. Run softsensor check to write it anew.")
        from softsensor.cli.sensor_keys import import_plugins
        from softsensor.report.runs.page import write_run_page

        import_plugins(keys)
        write_run_page(folder, metrics, keys.get("latent", "pca"))
    print(f"Open {folder / run_folder.PAGE}")


def _is_folder(word: str) -> bool:
    """A folder's own name may hold a `=`."""
    key, equals, _ = word.partition("=")
    if equals:
        return key not in KEYS and Path(word).is_dir()
    return not word.startswith("-")
