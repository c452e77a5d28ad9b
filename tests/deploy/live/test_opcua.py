"""`softsensor run` against a real OPC UA server on 127.0.0.1."""

import asyncio
import math
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("asyncua")

from asyncua import Server, ua
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.crypto.truststore import TrustStore
from asyncua.crypto.validator import CertificateValidator, CertificateValidatorOptions
from cryptography.x509.oid import ExtendedKeyUsageOID

import softsensor
from scripts import demo_live
from scripts.plant_server import until
from softsensor import SoftSensorError
from softsensor.deploy.live.opcua.access import PASSWORD
from tests.deploy.live.bench import FAST


def test_it_publishes_what_predict_gives_across_restarts_of_both_ends(serve):
    async def scenario(bench):
        async with bench.client() as service:
            published = await bench.play(0, 14)
            beat = bench.value("heartbeat")
            await until(lambda: bench.value("heartbeat") != beat)
            assert bench.server.get("prediction").StatusCode.is_good()
            assert bench.value("lower") < bench.value("prediction") < bench.value("upper")
            await bench.server.stop()
            await until(lambda: service.problem)
            await bench.server.set("lab", bench.value("lab"), bench.process.index[13])  # restamped
            await bench.server.start()
            published += await bench.play(14, 30)
        assert bench.server.get("prediction").StatusCode.name == "BadOutOfService"
        assert bench.value("status") == "stopped"
        async with bench.client():
            published += await bench.play(30, 45)
        np.testing.assert_allclose(published, bench.expected[:45], rtol=1e-5)
        assert bench.results() == [[value, "used"] for value in bench.lab["C4"][:2]]
        logged = pd.read_csv(bench.out / "predictions.csv").dropna(subset="prediction")
        np.testing.assert_allclose(logged.drop_duplicates("time")["prediction"], published)

        await bench.server.stop()
        with pytest.raises(SoftSensorError, match="Never connected"):
            async with bench.client(duration="50ms"):
                pass
        await bench.server.start()

    serve(scenario)


def test_a_kill_loses_no_lab_result_and_counts_none_twice(serve, sensor_file):
    async def keep_history(server):
        history, write = server.server.iserver.history_manager.storage, server.set

        async def write_and_keep(name, *rest):
            await write(name, *rest)
            await history.save_node_value(server.nodes[name].nodeid, server.get(name))

        for node in server.nodes.values():
            await history.new_historized_node(node.nodeid, None)
            await node.write_attribute(ua.AttributeIds.Historizing, ua.DataValue(True))
        server.set = write_and_keep

    async def scenario(bench):
        trained = sensor_file.read_bytes()
        keys = bench.server.keys() | FAST | {"sensor": sensor_file, "out": bench.out}
        words = [
            sys.executable,
            "-m",
            "softsensor",
            "run",
            *map("{0[0]}={0[1]}".format, keys.items()),
        ]
        client = await asyncio.create_subprocess_exec(*words)
        try:
            await bench.play(0, 13)  # the first result has just come
        finally:
            client.kill()
            await client.wait()
        await bench.play(13, 70, wait=False)  # two more come while it is down

        client = await asyncio.create_subprocess_exec(*words)
        try:
            await until(
                lambda: bench.server.get("status").SourceTimestamp == bench.process.index[69]
            )
            published = await bench.play(70, 90)
        finally:
            client.terminate()
        assert await client.wait() == 0 and bench.value("status") == "stopped"
        np.testing.assert_allclose(published, bench.expected[70:90], rtol=1e-5)
        assert bench.results() == [[value, "used"] for value in bench.lab["C4"][:4]]
        assert softsensor.load(bench.out).latest == bench.process.index[89]
        assert sensor_file.read_bytes() == trained

    serve(scenario, prepare=keep_history)


def test_bad_and_stale_input_by_the_servers_clock(serve):
    async def scenario(bench):
        server, row = bench.server, bench.process.iloc[0]

        async def outcome(tags, age="0s", status="Good", is_confirmed=False):
            now = pd.Timestamp.now("UTC")
            time = now - pd.Timedelta(age)
            for tag in tags:
                await server.set(tag, row[tag], time, status, now if is_confirmed else time)
            await bench.beats(service)
            has_value = bench.value("prediction") is not None
            return server.get("prediction").StatusCode.name, bench.value("status"), has_value

        async with bench.client(**{"opcua.clock": None}) as service:
            doubt, bad = "UncertainSubNormal", "BadSensorFailure"
            assert await outcome([]) == (bad, "input_missing", False)
            assert await outcome(row.index) == (doubt, "warming_up", True)
            assert await outcome(["pressure"], status=bad) == (doubt, "input_missing", True)
            assert await outcome(["pressure"], status=doubt) == (doubt, "input_missing", True)
            assert await outcome(["pressure"], age="3h") == (doubt, "input_stuck", True)
            assert await outcome(row.index, age="3h") == (bad, "input_stuck", False)
            steady = await outcome(row.index, age="3h", is_confirmed=True)
            assert steady == (doubt, "warming_up", True)

            clock, frozen = ua.ObjectIds.Server_ServerStatus_CurrentTime, datetime.now(UTC)
            server.server.set_attribute_value_setter(ua.NodeId(clock), lambda *_: None)
            await outcome(row.index)
            await until(
                lambda: server.get("status").SourceTimestamp > frozen + timedelta(seconds=0.2)
            )

    serve(scenario)


def test_it_writes_only_to_the_nodes_that_are_named(serve):
    async def scenario(bench):
        none = {key: None for key in bench.server.keys() if "output" in key}  # noqa: SIM118
        await bench.play(0, 1, wait=False)
        async with bench.client(**none) as service:
            await bench.beats(service)
        assert not bench.written
        by_uri = "nsu=urn:softsensor:simulated-plant;s=Soft.upper"
        async with bench.client(**none | {"opcua.output.prediction": by_uri}):
            assert bench.value("upper") == pytest.approx(bench.expected[0])
        assert set(bench.written) == {"ns=2;s=Soft.upper"}

        bench.written.clear()
        await bench.server.add("locked", "ns=2;s=Locked")
        mistakes = {
            "ns=2;s=Plant.pressure": "also an input",
            "ns=2;s=Lab.Result": "also an input",
            "ns=2;s=Soft.heartbeat": "holds Int32",
            "ns=2;s=Nowhere": "no variable 'ns=2;s=Nowhere'",
            "Soft.prediction": "is no node id",
            "ns=2;s=Locked": "refuses the write",
        }
        for node, message in mistakes.items():
            with pytest.raises(SoftSensorError, match=message):
                async with bench.client(**none | {"opcua.output.prediction": node}):
                    pass
        assert bench.written == ["ns=2;s=Locked"]

    serve(scenario)


def test_a_server_that_takes_values_only(serve):
    async def scenario(bench):
        write = bench.write

        async def values_only(params, *rest, **keys):
            if any(each.Value.SourceTimestamp for each in params.NodesToWrite):
                return [ua.StatusCode("BadWriteNotSupported")] * len(params.NodesToWrite)
            return await write(params, *rest, **keys)

        bench.write, types = values_only, ua.VariantType
        kinds = {"prediction": types.Float, "status": types.Int16, "heartbeat": types.Boolean}
        for name, kind in kinds.items():
            await (await bench.server.add(name, f"ns=2;s=Plc.{name}", kind)).set_writable()
        await bench.play(0, 1, wait=False)
        async with bench.client(
            **{f"opcua.output.{n}": f"ns=2;s=Plc.{n}" for n in kinds}
        ) as service:
            assert bench.value("prediction") == pytest.approx(bench.expected[0], rel=1e-5)
            assert bench.value("status") == 0 and isinstance(bench.value("heartbeat"), bool)
            for tag in bench.sensor.tags:
                await bench.server.set(tag, None, None, "BadCommunicationError")
            await bench.beats(service)
            assert math.isnan(bench.value("prediction")) and bench.value("status") == 3

    serve(scenario)


def test_lab_results_in_a_burst_and_with_their_own_time_node(serve):
    async def scenario(bench):
        server, times = bench.server, bench.process.index
        async with bench.client() as service:
            await bench.play(0, 4)
            for time, value in zip(times[:3], (5.0, 5.1, 5.2), strict=True):
                await server.set("lab", value, time)
            await until(lambda: len(service.sensors[0].folder.states["publishing"].inbox.seen) == 3)
            await bench.play(4, 5)
        await server.add("sampled", "ns=2;s=Lab.Sampled", ua.VariantType.DateTime)
        await server.set("sampled", times[2].to_pydatetime(), times[4])
        async with bench.client(**{"opcua.lab_time": "ns=2;s=Lab.Sampled"}) as service:
            await server.set("lab", 5.3, times[4])
            await server.set("sampled", times[3].to_pydatetime(), times[4])
            await bench.beats(service)
            await bench.play(5, 6)
        logged = pd.read_csv(bench.out / "lab.csv", parse_dates=["sampled"]).sort_values("sampled")
        assert list(logged["sampled"]) == list(times[:4])
        assert list(logged["value"]) == [5.0, 5.1, 5.2, 5.3]

    serve(scenario)


class OneUser:
    def get_user(self, iserver, username=None, password=None, certificate=None):
        return User(UserRole.User) if (username, password) == ("operator", "sésame") else None


def test_signed_and_encrypted_with_a_password_from_the_environment(serve, tmp_path, monkeypatch):
    async def secure(played):
        for name in ("server", "other"):
            files = tmp_path / f"{name}.pem", tmp_path / f"{name}.der"
            uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
            await setup_self_signed_certificate(*files, f"urn:{name}", "localhost", uses, {})
        await played.server.load_certificate(tmp_path / "server.der")
        await played.server.load_private_key(tmp_path / "server.pem")
        kinds = ua.SecurityPolicyType
        played.server.set_security_policy(
            [kinds.Basic256Sha256_SignAndEncrypt, kinds.Aes128Sha256RsaOaep_Sign]
        )

    async def scenario(bench):
        keys = {"opcua.user": "operator", "opcua.server_certificate": str(tmp_path / "server.der")}
        other = {"opcua.certificate": "other.der", "opcua.private_key": "other.pem"}
        monkeypatch.chdir(tmp_path)
        refusals = [
            ("", {}, f"Set {PASSWORD}"),
            ("wrong", {}, "refuses the login"),
            ("sésame", {"opcua.server_certificate": "other.der"}, "is not the one in other.der"),
            ("sésame", {"opcua.server_certificate": "other.pem"}, "Cannot read other.pem"),
            ("sésame", {"opcua.server_certificate": "absent.der"}, "Cannot read absent.der"),
            ("sésame", other | {"opcua.private_key": "other.der"}, "Cannot read the private key"),
            ("sésame", {"opcua.security": "none", "opcua.server_certificate": None}, "not offer"),
        ]
        for password, changes, message in refusals:
            monkeypatch.setenv(PASSWORD, password)
            with pytest.raises(SoftSensorError, match=message):
                async with bench.client(**keys | changes):
                    pass
        monkeypatch.setenv(PASSWORD, "sésame")
        trusted = CertificateValidator(CertificateValidatorOptions.TRUSTED, TrustStore([], []))
        bench.server.server.set_certificate_validator(trusted)
        with pytest.raises(SoftSensorError, match=r"must trust .*certificate\.der"):
            async with bench.client(**keys):
                pass
        bench.server.server.set_certificate_validator(None)
        assert not bench.written

        modes = ua.MessageSecurityMode
        sessions = [({}, modes.SignAndEncrypt), (other | {"opcua.security": "sign"}, modes.Sign)]
        for row, (changes, mode) in enumerate(sessions):
            async with bench.client(**keys | changes):
                assert await bench.play(row, row + 1) == pytest.approx([bench.expected[row]])
                channel = bench.server.server.bserver.clients[-1].processor._connection
                assert channel.security_policy.Mode == mode
        files = [path for path in bench.out.rglob("*") if path.is_file()]
        assert not any("sésame".encode() in path.read_bytes() for path in files)
        assert (bench.out / "pki").stat().st_mode & 0o077 == 0

    serve(scenario, Server(user_manager=OneUser()), secure)


def test_the_demo_feeds_the_lab_back_and_ends_by_itself(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo_live, "ROW_SECONDS", 0)
    asyncio.run(demo_live.demo(demo_live.Plant(tmp_path, 1512, 72, 40), "ridge", page=0))
    assert list(pd.read_csv(tmp_path / "live/column1/lab.csv")["receipt"]) == ["used"] * 3
    logged = pd.read_csv(tmp_path / "live/column1/predictions.csv")
    assert len(logged) == 73 and logged["status"].iloc[-1] == "stopped"
    errors = logged["prediction"][:72:24].to_numpy() - demo_live.column(1584)[1]["C4"][-3:]
    assert f"column1: the sensor {np.sqrt(np.mean(errors**2)):.2f};" in capsys.readouterr().out
    events = pd.read_csv(tmp_path / "live/column2/handovers.csv")["event"]
    assert list(events) == ["started", "shadow", "took_over", "stopped"]
    finals = pd.read_csv(tmp_path / "live/coater/predictions.csv").query("progress == 1")
    assert finals["batch"].nunique() == 6
