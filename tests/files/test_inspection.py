import subprocess
import sys

import numpy as np
import pytest

from softsensor.data.clock import HOUR, MINUTE, SECOND
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock, Lab, Readings, Record, Target
from softsensor.data.simulated.examples import write_examples
from softsensor.errors import SoftSensorError
from softsensor.io import batch, continuous
from softsensor.preprocessing.dead_time import dead_times
from softsensor.report.inspection import inspect_files


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    write_examples(folder)
    return folder


def test_readings_every_10_s_reveal_a_dead_time_of_90_minutes():
    random = np.random.default_rng(0)
    rows = 150_000
    walks = random.normal(size=(rows, 2)).cumsum(axis=0)
    values = np.column_stack([walks, np.full(rows, 0.1)])
    times, at = np.arange(rows) * 10 * SECOND, np.arange(720, rows, 720)
    lab = Lab(times[at], times[at] + HOUR, -walks[at - 540, 0] + random.normal(size=len(at)))
    readings = Readings(times, values, ("cause", "other", "constant"), Clock(True))
    cause, other, constant = dead_times(Record(readings, lab, Target("y"), HOUR, 0, 0))
    assert abs(cause.delay - 90 * MINUTE) <= 5 * MINUTE and cause.correlation < -0.95
    assert other.delay is None and constant.delay is None


def test_the_examples_load_and_are_never_written_over(examples, tmp_path):
    record = continuous.load(DataOptions(examples / "historian.csv", examples / "lab.csv", "C4"))
    assert (len(record.readings), len(record.lab), record.units["pressure"]) == (6000, 243, "bar")
    batches = batch.load(DataOptions(examples / "trends.csv", examples / "quality.csv"))
    assert len(batches.batches) == 25 and len({len(one.times) for one in batches.batches}) > 10
    (tmp_path / "lab.csv").write_text("mine")
    with pytest.raises(SoftSensorError, match="exists already"):
        write_examples(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_inspect_finds_the_shutdown_and_the_stuck_tag(examples, capsys):
    inspect_files(DataOptions(examples / "historian.csv", examples / "lab.csv"))
    shown = capsys.readouterr().out
    for words in ("running=feed_flow>", "for 3h 20min", "'n.a.'", "Dead time", "kmol/h"):
        assert words in shown


def test_inspect_batches_with_or_without_results(examples, capsys):
    for lab in (None, examples / "quality.csv"):
        inspect_files(DataOptions(examples / "trends.csv", lab, batch_id="Batch"))
        assert f"{24 if lab else 0} have a lab result" in capsys.readouterr().out


def test_names_stay_text_and_no_target_is_needed(plant, capsys):
    trends = plant.trends.drop(plant.trends.index[50:80]).assign(**{"[/red] :x:\x1b": 1.0})
    lab = plant.save("lab.csv", plant.lab.assign(C5=2.5))
    inspect_files(DataOptions(plant.save("trends.csv", trends), lab))
    shown = capsys.readouterr().out
    assert "[/red] :x:" in shown and "\x1b" not in shown and "constant" in shown
    assert "Gaps: 1, 5h 10min in all" in shown and "The lab has 'C4', 'C5'" in shown


def test_inspect_imports_no_torch():
    code = "import sys, softsensor.report.inspection; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
