"""The quality ahead as an output of the live service."""

import pytest

from softsensor import SoftSensorError
from softsensor.sensor.explanation.ahead import AHEAD
from tests.deploy.live.test_engine import engine_of, play

NODES = {f"opcua.output.{name}": f"ns=2;s=Plc.{name}" for name in AHEAD}


def test_the_nodes_get_the_numbers_of_predict(serve):
    async def scenario(bench):
        for name in AHEAD:
            await (await bench.server.add(name, NODES[f"opcua.output.{name}"])).set_writable()
        await bench.play(0, 1, wait=False)
        async with bench.client(ahead="30min", **NODES):
            await bench.play(1, 3)
            expected = bench.sensor.predict(bench.process[:3], ahead="30min").iloc[-1]
            assert expected["ahead"] != pytest.approx(expected["prediction"])
            for name in AHEAD:
                assert bench.value(name) == pytest.approx(expected[name], rel=1e-5)

    serve(scenario)


def test_a_lab_correction_is_ramped_into_it_as_into_the_prediction(plant, sensor):
    _, new, _, lab = plant
    engine = engine_of(sensor, ahead="0", ramp="1h", **NODES)
    for output in play(engine, new[:60], lab):
        assert output.ahead == pytest.approx((output.numbers[0], *output.numbers[2:]))
    assert engine.receipts


def test_its_node_needs_a_time(sensor):
    with pytest.raises(SoftSensorError, match="such as ahead=30min"):
        engine_of(sensor, **NODES)
