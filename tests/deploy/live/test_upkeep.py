import numpy as np
import pytest

import softsensor
from softsensor.deploy.live import logs
from softsensor.deploy.live.folder import load_state
from softsensor.experiments.upkeep.live_logs import replay_of_logs


def test_a_live_folder_is_checked_from_its_own_logs(serve, tmp_path):
    async def scenario(bench):
        await bench.play(0, 1, wait=False)
        async with bench.client():
            published = await bench.play(1, 70)
            found = softsensor.check(bench.out, out=tmp_path / "check")
        results = bench.lab["C4"][:3].to_numpy()
        assert found.health == "unknown" and found.metrics["results"] == 3
        lines = found.predictions
        np.testing.assert_allclose(lines["measured"].dropna(), results)
        assert lines["prediction"].iloc[-30] == pytest.approx(
            published[list(bench.process.index).index(lines["time"].iloc[-30]) - 1], rel=1e-5
        )

        handover = [logs.utc_text(lines["time"].iloc[-10].value), "took_over", "", ""]
        logs.append(bench.out / logs.HANDOVERS, logs.HEADERS[logs.HANDOVERS], [handover])
        assert softsensor.check(bench.out).metrics["results"] == 0
        to_learn_from = replay_of_logs(bench.out, load_state(bench.out), bench.sensor.core, False)
        assert len(to_learn_from.results) == 3

    serve(scenario)
