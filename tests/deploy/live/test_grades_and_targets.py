"""Continuous sensors with grades, and with several targets, against a server on 127.0.0.1."""

import asyncio

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("asyncua")

from asyncua import ua

import softsensor
from scripts.plant_server import PlantServer, until
from softsensor import SoftSensorError
from softsensor.data.simulated import reactor
from softsensor.data.simulated.hydrotreater import hydrotreater
from softsensor.deploy.live import logs
from softsensor.deploy.live.config import read_config
from softsensor.deploy.live.live_sensor import LiveSensor
from tests.deploy.live.bench import FAST, running

ROWS, LIVE = 2400, 150
TARGETS = ["Cetane", "Density"]


def in_utc(frame):
    times = frame.select_dtypes("datetime")
    return frame.assign(**{name: times[name].dt.tz_localize("UTC") for name in times})


def test_grades_and_several_targets_give_the_numbers_of_predict(tmp_path):
    made, melt = map(in_utc, reactor.reactor(rows=ROWS + LIVE, campaign=100))
    treated, tests = map(in_utc, hydrotreater(ROWS + LIVE))
    melt["Reported"] = melt["Sampled"] + pd.Timedelta("1h")
    plants = {
        "reactor": (made, melt, {"target": reactor.TARGET, "grade": reactor.GRADE}),
        "treater": (treated, tests, {"target": TARGETS}),
    }
    expected = {}
    for name, (process, lab, keys) in plants.items():
        old = lab["Reported"] < process["Time"][ROWS]
        sensor = softsensor.fit(process[:ROWS], lab[old], model="ridge", score=False, **keys)
        sensor.save(tmp_path / f"{name}.safetensors")
        expected[name] = sensor.predict(process[ROWS:], lab[~old])
    assert made[reactor.GRADE][ROWS:].nunique() > 1 and sensor.core.listeners("Density")
    old = tests["Reported"] < treated["Time"][ROWS]
    successor = softsensor.fit(treated[100:ROWS], tests[old], model="ridge", score=False, **keys)
    successor.save(tmp_path / "next.safetensors")
    results = pd.concat([tests, melt.assign(Analysis="melt", Result=melt[reactor.TARGET])])

    async def main():
        server, tags = PlantServer(), [*made.columns[2:], *treated.columns[1:]]
        await server.build({*tags, *TARGETS, "Water", "melt"})
        await server.add(reactor.GRADE, "ns=2;s=Product", ua.VariantType.String)
        for name in TARGETS:
            await (await server.add(f"{name}.out", f"ns=2;s=Soft.{name}")).set_writable()
        await server.start()
        labs = {
            "opcua.lab": "ns=2;s=Plant.{target}",
            "opcua.output.prediction": "ns=2;s=Soft.{target}",
        }
        config = FAST | {"sensor": tmp_path / "{sensor}.safetensors", "out": tmp_path / "live"}
        config["opcua"] = {
            "endpoint": server.endpoint,
            "nodes": "ns=2;s=Plant.{tag}",
            "lab_time": "sampled",
        }
        config["sensors"] = {
            "reactor": {"opcua": {"grade": "ns=2;s=Product", "lab": "ns=2;s=Plant.melt"}},
            "treater": labs,
        }

        async def show(row):
            for process, names in ((made, ["melt"]), (treated, TARGETS)):
                now, *values = process.iloc[row]
                for tag, value in zip(process.columns[1:], values, strict=True):
                    await server.set(tag, value, now)
                for each in results[
                    results["Analysis"].isin(names) & (results["Reported"] == now)
                ].itertuples():
                    await server.set(each.Analysis, each.Result, each.Sampled)
            return [frame["Time"][row].value for frame in (made, treated, treated)]

        await show(ROWS)
        async with running(config) as service:
            for row in range(ROWS, ROWS + LIVE):
                times = await show(row)
                await until(
                    lambda times=times: (
                        [s.outputs and s.outputs["publishing"].time for s in service.sensors]
                        == times
                    )
                )
            assert [each.name for each in service.sensors] == [
                "reactor",
                "treater/Density",
                "treater/Cetane",
            ]
            roles = await asyncio.to_thread(
                softsensor.handover, tmp_path / "live/treater", shadow=tmp_path / "next.safetensors"
            )
            assert roles.shadow and not roles.waiting
        await server.stop()

    asyncio.run(main())

    def logged(folder):
        log = logs.read_log(tmp_path / "live" / folder / logs.PREDICTIONS)
        return (
            log.dropna(subset="prediction").drop_duplicates("time").set_index("time")["prediction"]
        )

    np.testing.assert_allclose(logged("reactor"), expected["reactor"]["prediction"], rtol=1e-5)
    assert (
        logs.read_readings(tmp_path / "live/reactor")["grade"].tolist()
        == made[reactor.GRADE][ROWS:].tolist()
    )
    for folder in ("reactor", "treater/Cetane"):
        checked = softsensor.check(tmp_path / "live" / folder).predictions
        assert checked["prediction"].iloc[-2] in logged(folder).tolist()
    after = successor.predict(treated[ROWS:], tests[~old]).groupby("target")["prediction"].last()
    for name, own in expected["treater"].groupby("target"):
        live = logged(f"treater/{name}")  # a line for each step of its own grid
        assert len(live) >= LIVE / 3
        np.testing.assert_allclose(live, own.set_index("time")["prediction"][live.index], rtol=1e-5)
        # The successor has had each step's mean from the log, and not the rows between.
        assert logged(f"treater/{name}/shadow").tolist() == pytest.approx([after[name]], abs=0.02)

    keys = {
        "sensor": tmp_path / "treater.safetensors",
        "out": tmp_path / "other",
        "opcua.lab": "i=1",
    }
    for own, message in (({}, "its own lab node"), ({"Cetan": {"ramp": "1h"}}, "first: 'Cetane'")):
        with pytest.raises(SoftSensorError, match=message):
            LiveSensor(read_config(keys | {"targets": own})[1][0]).open()
    entry = read_config(keys | {"targets": {"Cetane": {"opcua": {"lab": "i=2"}}}})[1][0]
    assert [entry.keys_for(name)["opcua.lab"] for name in TARGETS] == ["i=2", "i=1"]
