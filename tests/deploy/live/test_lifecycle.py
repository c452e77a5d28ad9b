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
from softsensor.experiments import training_data
from tests.upkeep.plants import plant, train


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
