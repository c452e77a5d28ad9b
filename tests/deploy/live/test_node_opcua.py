"""The client against node-opcua, a server that shares no code with it.

It takes 4 nodes a read and 2 a write. `.ci/run` shows how to install it.
"""

import asyncio
import json
import shutil
import socket
import subprocess
from pathlib import Path

import pandas as pd
import pytest

pytest.importorskip("asyncua")

from scripts.plant_server import until
from softsensor import SoftSensorError
from softsensor.deploy.live.opcua import history, session
from tests.deploy.live.bench import FAST, beats, running

SCRIPT = Path(__file__).with_name("node_server.js")
OUTPUTS = {"prediction": "Double", "upper": "Double", "status": "Number", "heartbeat": "UInteger"}


class NodeServer:
    def __init__(self, process):
        self.process = process
        self.info = json.loads(process.stdout.readline())

    def __call__(self, command, **keys):
        print(json.dumps({"command": command, **keys}), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def play(self, unit, process, results=()):
        samples = [(f"{unit}.{tag}", *cell) for tag in process for cell in process[tag].items()]
        samples += [(f"{unit}.lab", *result) for result in results]
        self("set", samples=[(name, value, time.isoformat()) for name, time, value in samples])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    node, probe = shutil.which("node"), ["-e", "require.resolve('node-opcua')"]
    if not node or subprocess.run([node, *probe], capture_output=True).returncode:
        pytest.skip("node-opcua is not installed, or is not on NODE_PATH")
    words = [node, SCRIPT, tmp_path_factory.mktemp("node-pki")]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as own:
        yield NodeServer(own)


@pytest.fixture
def unit(server, sensor, sensor_file, tmp_path):
    """Adds the nodes of one more column, and returns the keys to run it."""

    def add(name, has_history=False, ranges=()):
        for tag in (*sensor.tags, "lab"):
            server("add", name=f"{name}.{tag}", history=has_history)
        for output, kind in OUTPUTS.items():
            server("add", name=f"{name}.{output}", type=kind, range=dict(ranges).get(output))
        opcua = {"nodes": f"ns=1;s={name}.{{tag}}", "lab": f"ns=1;s={name}.lab"}
        opcua |= {"endpoint": f"opc.tcp://127.0.0.1:{server.info['port']}", "lab_time": "sampled"}
        opcua["output"] = {output: f"ns=1;s={name}.{output}" for output in OUTPUTS}
        return FAST | {"sensor": sensor_file, "out": tmp_path / name, "opcua": opcua}

    return add


def run_briefly(*layers):
    async def main():
        async with running(*layers) as service:
            await beats(service)

    asyncio.run(main())


@pytest.mark.parametrize("limits", ["stated", "hidden"])
def test_it_catches_up_over_many_pages_within_the_limits(
    server, unit, plant, sensor, monkeypatch, limits
):
    _, new, _, lab = plant
    keys, lab = unit(limits, has_history=True), lab[lab["reported"] < new.index[60]]
    monkeypatch.setattr(history, "PAGE", 5)
    if limits == "hidden":
        monkeypatch.setattr(session, "_LIMITS", dict.fromkeys(session._LIMITS, 0))

    async def main():
        server.play(limits, new[:1])
        async with running(keys):
            pass
        server.play(limits, new[1:61], lab["C4"].items())
        async with running(keys):
            return server("get", name=f"{limits}.prediction"), server(
                "get", name=f"{limits}.status"
            )

    prediction, status = asyncio.run(main())
    expected = sensor.predict(new[:61], lab)["prediction"].iloc[-1]
    assert prediction == [pytest.approx(expected, rel=1e-5), "Good"] and status == [0, "Good"]
    assert list(pd.read_csv(keys["out"] / "lab.csv")["receipt"]) == ["used"] * 2


def test_it_goes_on_without_a_history_that_is_slow_or_absent(
    server, unit, plant, monkeypatch, caplog
):
    for name, logged in (("absent", "Cannot read the history of"), ("slow", "takes over 0.5 s")):
        keys = unit(name, has_history=name == "slow")
        if name == "slow":
            monkeypatch.setattr(history, "PAGE_SECONDS", 0.5)
            server("slow", name="slow.pressure", seconds=30)
        server.play(name, plant[1][:3])
        caplog.clear()
        run_briefly(keys)
        assert [logged in line for line in caplog.messages if "history" in line] == [True]


def test_a_steady_reading_is_good_and_one_range_stops_no_other_output(server, unit, plant, caplog):
    keys = unit("steady", ranges={"upper": (0, 0.5)}) | {"opcua.clock": None}
    long_ago = pd.Timestamp.now("UTC") - pd.Timedelta("2D")
    server.play("steady", plant[1][:1].set_axis([long_ago]))

    async def main():
        async with running(keys) as service:
            await beats(service)
            beat = server("get", name="steady.heartbeat")
            await until(lambda: server("get", name="steady.heartbeat") != beat)
            return [server("get", name=f"steady.{name}") for name in OUTPUTS]

    prediction, upper, status, _ = asyncio.run(main())
    assert prediction[0] > 0.5 and status[0] not in (3, 4)  # input_missing, input_stuck
    assert upper[0] == 0.5 and upper[1].startswith("Uncertain")
    assert server("get", name="steady.upper")[1] == "BadOutOfService"
    assert sum("outside its range" in line for line in caplog.messages) == 1
    assert "rights" not in caplog.text


def test_a_certificate_is_trusted_once_for_any_host_name(server, unit, plant, monkeypatch):
    keys = unit("secure") | {"opcua.server_certificate": server.info["certificate"]}
    server.play("secure", plant[1][:1])
    with pytest.raises(SoftSensorError, match=r"server must trust .*certificate\.der"):
        run_briefly(keys, {"duration": "5s"})
    certificate = keys["out"] / "pki" / "certificate.der"
    trusted = certificate.read_bytes()
    server("trust", file=str(certificate))
    monkeypatch.setattr(socket, "gethostname", lambda: "rebuilt-container")
    run_briefly(keys)
    assert certificate.read_bytes() == trusted
    assert server("get", name="secure.heartbeat")[0] > 0
