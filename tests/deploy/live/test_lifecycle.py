"""Each kind of sensor runs live, hands over, and is then checked and retrained from its logs."""

import numpy as np
import pandas as pd
import pytest

import softsensor
from softsensor import storage
from softsensor.deploy.live import handover
from softsensor.deploy.live.config import read_config
from softsensor.deploy.live.engines.base import Result, Sample
from softsensor.deploy.live.live_sensor import LiveSensor
from softsensor.deploy.live.logs import read_log
from softsensor.experiments import training_data
from tests.upkeep.plants import batches, fermentations, plant, train


class Service:
    """Polls one sensor, and answers requests at once."""

    def __init__(self, run, out, **keys):
        keys |= {"opcua.nodes": "{tag}", "opcua.lab": "lab", "sensor": run, "out": out}
        self.live, self.out = LiveSensor(read_config(keys)[1][0], sensors=2), out
        self.live.open()

    def poll(self, time, row, named=None):
        """`named` is when the batch's name came."""
        stamps = dict.fromkeys(row.index, time) | {"Batch": named or time}
        samples = {key: Sample(stamps[key].value, value) for key, value in row.items()}
        return self.live.poll(time.value, samples)

    def hand_over(self, to):
        softsensor.handover(self.out, to=to, wait=0)
        request, engine = storage.load(self.out / handover.REQUEST), None
        if request.state:
            self.live.warm(engine := self.live.engine_for(request.state))
        self.live.answer(request, engine)
        (self.out / handover.REQUEST).unlink()


def retrained(service, out):
    return training_data.kept(softsensor.retrain(service.out, out=out).out)


@pytest.fixture
def column(tmp_path):
    """A service whose sensor was trained on 400 rows with no zone, and a way to play later ones."""
    process, lab = plant(rows=slice(800))
    run = train(tmp_path / "first", process[:400], lab[:34], lab_delay="1h")
    service = Service(run, tmp_path / "live", **{"opcua.lab_time": "sampled"})

    def play(start, stop):
        for time, row in process[start:stop].iterrows():
            service.poll(time, row)
            if time in lab.index:
                service.live.take_results([Result(time.value, lab[time])], False)

    return service, play, process, lab


@pytest.mark.parametrize("handed_over", [500, 750])
def test_a_second_retraining_has_each_logged_row_once(column, tmp_path, handed_over):
    service, play, process, lab = column
    play(400, 500)
    successor = softsensor.retrain(service.out, out=tmp_path / "second").out
    play(500, handed_over)
    service.hand_over(successor)
    play(handed_over, 800)
    data = retrained(service, tmp_path / "third")
    np.testing.assert_allclose(data.readings.values, process)
    np.testing.assert_allclose(data.lab.values, lab)


def test_after_going_back_the_tags_that_a_successor_lacked_are_there(column, tmp_path):
    service, play, process, lab = column
    play(400, 450)
    service.hand_over(train(tmp_path / "few", process[:400][["feed", "air"]], lab[:34]))
    play(450, 500)
    service.hand_over("previous")
    play(500, 550)
    np.testing.assert_allclose(retrained(service, tmp_path / "next").readings.values, process[:550])


class Line:
    """Six batches have trained a sensor, and later ones are played, with a row each hour."""

    def __init__(self, kind, folder):
        self.is_final, self.folder = kind == "final", folder
        if self.is_final:
            rows, lab = batches(20)
            starts = pd.to_timedelta(rows.index // 20 * 2, "D") + pd.Timestamp("2025-01-01")
            rows["Time"] = starts + pd.to_timedelta(rows.index % 20, "h")
            rows["Phase"] = np.where(rows.index % 20 < 8, "heating", "holding")
            rows["P"] = rows["Batch"].map(lab.set_index("Batch")["Q"]).where(rows.index % 20 == 19)
        else:
            rows = fermentations(20)
        rows["Time"] = rows["Time"].dt.tz_localize("UTC")
        self.batches = [own for _, own in rows.groupby("Batch", sort=False)]
        key = {"opcua.lab_batch": "of"} if self.is_final else {"opcua.lab_time": "sampled"}
        key |= {"opcua.phase": "Phase"} if self.is_final else {}
        self.first = self.train("first")
        self.service = Service(self.first, folder / "live", **key, **{"opcua.batch": "Batch"})

    def train(self, name, without=("Phase",)):
        rows = pd.concat(self.batches[:6]).drop(columns=list(without), errors="ignore")
        return train(self.folder / name, rows, None, target="P", batch_id="Batch", lab_delay="1h")

    def play(self, numbers, to=None):
        """Hands over in the middle of the first. Returns what stood on each row, or at each end."""
        said, service = [], self.service
        for number in numbers:
            rows, results = self.batches[number].set_index("Time"), []
            for place, (time, row) in enumerate(rows.iterrows()):
                service.live.take_results(results, False)
                if to and (number, place) == (numbers[0], 12):
                    service.hand_over(to)
                said += [service.poll(time, row, rows.index[0])][self.is_final :]
                results = [Result(time.value, row["P"], row["Batch"])]
            end = service.poll(time + pd.Timedelta("1h"), row.replace(row["Batch"], ""))
            service.live.take_results(results, False)
            said += [end] * self.is_final
        return [output.numbers[0] for output in said]

    def expected(self, run, numbers):
        rows = pd.concat(self.batches[number] for number in numbers)
        return softsensor.load(run).predict(rows, finished=True)["prediction"].to_numpy()


@pytest.fixture(params=["final", "trajectory"])
def line(request, tmp_path):
    return Line(request.param, tmp_path)


def test_a_batch_sensor_hands_over_during_a_batch_and_goes_back(line, tmp_path):
    line.play(range(6, 12))  # the last final result is not logged yet, and comes later
    successor = softsensor.retrain(line.service.out, out=tmp_path / "second").out
    said, expected = line.play(range(12, 16), successor), line.expected(successor, range(12, 16))
    since = 0 if line.is_final else 12
    np.testing.assert_allclose(said[since:], expected[since:], rtol=1e-4)
    checked = softsensor.check(line.service.out).predictions
    np.testing.assert_allclose(checked["prediction"], expected, rtol=1e-4)

    data = retrained(line.service, tmp_path / "third")
    for kept, rows in zip(data.batches, line.batches[:16], strict=True):
        np.testing.assert_allclose(kept.values, rows[list(data.tags)], rtol=1e-6)
    said = line.play([16], "previous")
    assert said[-1] == pytest.approx(line.expected(line.first, range(6, 17))[-1], rel=1e-4)


def test_a_successor_with_a_new_tag_waits_for_the_next_batch(line):
    line.play([6], line.train("few", without=["Phase", "heat", "air"]))
    line.play([7, 8], line.first)
    events = read_log(line.service.out / "handovers.csv")
    event, time = events[["event", "time"]].iloc[-1]
    assert event == "took_over"
    assert line.batches[7]["Time"].max() < time <= line.batches[8]["Time"].min()


def test_a_successor_with_phases_passes_over_the_batches_that_have_none(tmp_path):
    line = Line("final", tmp_path)
    line.play([6, 7])
    successor = line.train("phased", without=())
    said = line.play(range(8, 14), successor)
    assert said[-1] == pytest.approx(line.expected(successor, range(9, 14))[-1], abs=0.05)
    kept = retrained(line.service, tmp_path / "next").batches
    assert [one.name for one in kept[6:]] == [f"=B{number}" for number in range(9, 14)]


def test_a_formula_runs_on_its_own_tags_alone(tmp_path):
    process, lab = (each.tz_localize("UTC") for each in plant(rows=slice(1500)))
    run = train(tmp_path / "run", process[:1200], lab[:100], "formula", lab_delay="1h")
    keys = {
        "opcua.lab_time": "sampled",
        "opcua.node.air": "air",
    }  # an unused tag's node is no error
    service, said = Service(run, tmp_path / "live", **keys), []
    for time, row in process[["feed", "heat"]][1200:].iterrows():
        said.append(service.poll(time, row).numbers)
        if time in lab.index:
            service.live.take_results([Result(time.value, lab[time])], False)
    expected = softsensor.load(run).predict(process[1200:], lab[100:])
    np.testing.assert_allclose(said, expected.loc[:, "prediction":"upper"], rtol=1e-5)
    found = softsensor.check(service.out)
    assert (found.health, found.metrics["warnings"]) == ("healthy", [])
    assert softsensor.retrain(service.out, out=tmp_path / "next").decision == "keep"
