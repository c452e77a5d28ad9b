import numpy as np
import pytest

import softsensor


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

    serve(scenario)
