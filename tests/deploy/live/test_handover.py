"""Hand-over and kills. A list of samples stands in for the server."""

import asyncio
import itertools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("asyncua")

import softsensor
from softsensor import SoftSensorError, storage
from softsensor.cli.main import run
from softsensor.deploy.live import logs
from softsensor.deploy.live.config import read_config
from softsensor.deploy.live.engines.base import Sample
from softsensor.deploy.live.live_sensor import LiveSensor
from softsensor.deploy.live.opcua.link import Link
from softsensor.deploy.live.opcua.reader import Poll


class Killed(BaseException):
    pass


class Player:
    """Polls one sensor with the column's rows, as the service would."""

    def __init__(self, plant, file, out, **keys):
        _, self.process, _, self.lab = plant
        nodes = {"opcua.nodes": "{tag}", "opcua.lab": "lab", "opcua.lab_time": "sampled"}
        self.entry = read_config(nodes | keys | {"sensor": file, "out": out})[1][0]
        self.out, self.loop, self.published = out, asyncio.new_event_loop(), {}
        self.found = {text: text for text in (*self.process, "lab")}
        self.start()

    def start(self):
        async def no_history(*_):
            return None

        self.live = LiveSensor(self.entry, sensors=2)  # so it seldom saves
        self.live.open()
        reader = SimpleNamespace(session=self, is_replay=True)
        self.link = Link(self.live, reader, SimpleNamespace(read=no_history))

    def kill(self):
        self.live._lock.close()

    async def find(self, texts):
        if missing := [text for text in texts if text not in self.found]:
            raise SoftSensorError(f"The server has no variable {missing}.")
        return list(texts)

    def play(self, start, stop):
        """Each row is polled until all that was asked for is done."""
        for row in range(start, stop):
            self.loop.run_until_complete(self._poll(row))
        return np.array([self.published[row] for row in range(start, stop)])

    async def _poll(self, row):
        link, now = self.link, self.process.index[row]
        samples = {tag: Sample(now.value, value) for tag, value in self.process.iloc[row].items()}
        samples["lab"] = Sample(0, None)
        for sampled, value in self.lab["C4"][self.lab["reported"] <= now].items():
            samples["lab"] = Sample(sampled.value, value)
        while not (output := link.step(Poll(now.value, samples, {}))) or self._is_asked():
            await asyncio.wait(
                [link.catching_up or link.adopting or asyncio.create_task(asyncio.sleep(0))]
            )
            link.attend(())
        self.published[row] = output.numbers[0]

    def _is_asked(self):
        return (self.out / "request.safetensors").exists()

    def ask(self, **keys):
        return softsensor.handover(self.out, wait=0, **keys)

    def events(self):
        log = logs.read_log(self.out / logs.HANDOVERS)
        return [
            (event, Path(file).stem) for event, file in zip(log["event"], log["file"], strict=True)
        ]


@pytest.fixture(scope="module")
def successor(plant, tmp_path_factory):
    """It lacks some tags, so it predicts otherwise."""
    path, (past, _, lab, _) = tmp_path_factory.mktemp("next") / "next.safetensors", plant
    softsensor.fit(past.iloc[:, :5], lab, target="C4", model="ridge", score=False).save(path)
    return path


def expected(file, plant):
    return softsensor.load(file).predict(plant[1], plant[3])["prediction"].to_numpy()


def test_a_shadow_takes_over_along_the_ramp_and_one_step_goes_back(
    plant, sensor_file, successor, tmp_path, capsys
):
    player = Player(plant, sensor_file, tmp_path, ramp="20min")
    old, new = expected(sensor_file, plant), expected(successor, plant)
    player.play(0, 65)
    assert player.ask(shadow=successor).waiting
    np.testing.assert_allclose(player.play(65, 70), old[65:70], rtol=1e-5)
    shadow = logs.read_log(tmp_path / "shadow" / logs.PREDICTIONS)
    np.testing.assert_allclose(shadow["prediction"], new[65:70], rtol=1e-5)  # warm, with 3 results

    player.ask(to="shadow")
    jump, held_back = new[70] - old[70], np.array([1, 0.75, 0.5, 0.25, 0, 0])
    assert abs(jump) > 0.01
    np.testing.assert_allclose(player.play(70, 76), new[70:76] - jump * held_back, rtol=1e-5)
    assert softsensor.load(tmp_path).tags == softsensor.load(successor).tags

    player.live.close(has_published=True)
    player.start()  # the config still names the first sensor
    np.testing.assert_allclose(player.play(76, 80), new[76:80], rtol=1e-5)
    player.play(80, 90)  # a result comes, for both
    player.ask(to="previous")
    jump = old[90] - new[90]
    np.testing.assert_allclose(player.play(90, 96), old[90:96] - jump * held_back, rtol=1e-5)
    player.ask(drop="previous")
    player.play(96, 97)
    assert player.events() == [
        *(("shadow", "next"), ("took_over", "next"), ("stopped", "next")),
        *(("went_back", "column"), ("dropped", "next")),
    ]
    assert run(["handover", f"live={tmp_path}"]) == 0
    assert capsys.readouterr().out.split()[::2] == ["Publishing:", str(sensor_file)]


def test_a_successor_with_new_tags_waits_until_its_window_is_full(
    plant, sensor, sensor_file, successor, tmp_path
):
    player = Player(plant, successor, tmp_path)
    player.play(0, 30)
    player.ask(to=sensor_file)
    player.play(30, 31)
    assert "as soon as it is warm" in player.ask().waiting
    player.play(31, 32 + sensor.core.grid.window)
    taken = logs.read_log(tmp_path / logs.HANDOVERS)["time"].iloc[-1]
    assert taken == plant[1].index[30 + sensor.core.grid.window] and not player.ask().waiting


def test_an_unfit_successor_is_refused(plant, sensor_file, successor, tmp_path):
    player, other = Player(plant, sensor_file, tmp_path / "live"), tmp_path / "other.safetensors"
    lab = plant[2].rename(columns={"C4": "C5"})
    softsensor.fit(plant[0], lab, target="C5", model="mean", score=False).save(other)
    mistakes = {
        "must predict 'C4'": {"to": other},
        "publishes already": {"shadow": sensor_file},
        "no previous sensor": {"to": "previous"},
        "only one of": {"to": "shadow", "drop": "shadow"},
    }
    for message, keys in mistakes.items():
        with pytest.raises(SoftSensorError, match=message):
            player.ask(**keys)
    with pytest.raises(SoftSensorError, match="no live sensor's folder"):
        softsensor.handover(tmp_path)
    player.ask(to=successor, nodes={"feed_flow": "nowhere"})
    np.testing.assert_allclose(player.play(0, 2), expected(sensor_file, plant)[:2], rtol=1e-5)
    assert "no variable" in player.live.folder.record.answer[1] and not player.ask().shadow


def test_a_kill_at_any_write_loses_nothing(plant, sensor_file, successor, tmp_path, monkeypatch):
    """Over a lab result and a hand-over, the run is killed after its first write, its second..."""
    left, wanted = [-1], expected(successor, plant)[14:16]

    def fatal(write):
        def wrapped(*given):
            write(*given)
            left[0] -= 1
            if left[0] == 0:
                raise Killed

        return wrapped

    monkeypatch.setattr(storage, "save", fatal(storage.save))
    monkeypatch.setattr(logs, "append", fatal(logs.append))
    for writes in itertools.count(1):
        left[0], player = -1, Player(plant, sensor_file, tmp_path / str(writes))
        player.play(0, 12)
        player.ask(to=successor)
        left[0] = writes
        for row in (12, 13):
            try:
                player.play(row, row + 1)
            except Killed:
                player.kill()
                player.start()
                player.play(row, row + 1)
        is_last, left[0] = left[0] > 0, -1
        np.testing.assert_allclose(player.play(14, 16), wanted, rtol=1e-5)
        assert player.events() == [("shadow", "next"), ("took_over", "next")]
        assert list(pd.read_csv(player.out / "lab.csv")["receipt"]) == ["used"]
        assert logs.read_readings(player.out).index.equals(plant[1].index[:16].as_unit("ns"))
        if is_last:
            break
    assert writes > 10


def test_an_engine_that_fails_goes_back_to_its_saved_state(plant, sensor_file, tmp_path, caplog):
    player = Player(plant, sensor_file, tmp_path, **{"opcua.period": "1ms"})
    player.play(0, 14)
    player.live.engines["publishing"].sensor.state.history.columns.clear()
    assert np.isnan(player.play(14, 15)).all() and "sensor has failed" in caplog.text
    player.live.resting["publishing"] = 0
    np.testing.assert_allclose(player.play(14, 20), expected(sensor_file, plant)[14:20], rtol=1e-5)


def test_the_logs_are_kept_in_bounds_and_read_back_whole(plant, sensor_file, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "LARGEST", 10_000)
    player = Player(plant, sensor_file, tmp_path, keep="1s")
    published, new = player.play(0, 300), plant[1]
    assert (tmp_path / "predictions_3.csv").exists()
    np.testing.assert_allclose(logs.read_log(tmp_path / logs.PREDICTIONS)["prediction"], published)
    readings = logs.read_readings(tmp_path)
    pd.testing.assert_frame_equal(
        readings, new, check_names=False, check_freq=False, check_index_type=False
    )
    logs.append_readings(tmp_path, ["=A1", "time"], [(new.index[-1].value + 10**15, [1, 2])], 1)
    (kept,) = (tmp_path / "readings").iterdir()
    assert kept.read_text().startswith("time,'=A1,time\n")
    assert logs.read_readings(tmp_path).to_dict("list") == {"=A1": [1], "time": [2]}
    results = logs.read_results(tmp_path).set_index("sampled")
    assert results["reported"].tolist() == plant[3]["reported"][:12].tolist()


@pytest.mark.parametrize("keys", [{"timezone": "Asia/Tokyo"}, {}])
def test_a_successor_trained_on_local_times_gets_the_results_too(plant, tmp_path, keys):
    past, lab = (
        each.tz_convert("Asia/Tokyo").tz_localize(None) for each in (plant[0], plant[2]["C4"])
    )
    files = [tmp_path / "old.safetensors", tmp_path / "new.safetensors"]
    for tags, file in zip((6, 5), files, strict=True):
        softsensor.fit(past.iloc[:, :tags], lab, model="ridge", lab_delay="1h", score=False).save(
            file
        )
    alone, player = (Player(plant, file, tmp_path / file.stem, **keys) for file in files[::-1])
    player.play(0, 100)
    player.ask(to=files[1])
    np.testing.assert_allclose(player.play(100, 103), alone.play(0, 103)[100:], atol=0.005)
