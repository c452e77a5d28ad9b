import numpy as np
import pandas as pd
import pytest
import torch

import softsensor
from softsensor.errors import SoftSensorError

KEYS = {"batch_id": "batch", "model": "ridge", "score": False, "target": "quality"}
RATIO = {"derived": {"ratio": "[a]/[b]"}, "exclude": ["a", "b"]}


@pytest.fixture(scope="module")
def rows():
    """24 batches of 30 rows. The quality grows at the rate a/b."""
    random, parts = np.random.default_rng(0), []
    for number in range(24):
        a, b, c = random.uniform(1, 3, (3, 1)) + 0.05 * random.normal(size=(3, 30))
        times = pd.date_range(f"2024-01-{number + 1:02}", periods=30, freq="10min")
        columns = {"batch": f"B{number}", "time": times, "a": a, "b": b, "c": c}
        parts.append(pd.DataFrame(columns | {"quality": np.cumsum(a / b)}))
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize(("predicts", "every"), [("final", 30), ("trajectory", 5)])
def test_a_derived_tag_equals_a_column_that_was_calculated_beforehand(
    rows, predicts, every, tmp_path
):
    rows = rows.assign(quality=rows["quality"].where(rows.index % every == every - 1))
    ready = rows.assign(ratio=rows["a"] / rows["b"]).drop(columns=["a", "b"])
    keys = KEYS | {
        "batch": {"predicts": predicts, "early_stages": 0}
        if every == 30
        else {"predicts": predicts}
    }
    softsensor.fit(rows[:600], **keys, **RATIO).save(tmp_path / "sensor.safetensors")
    sensor, plain = (
        softsensor.load(tmp_path / "sensor.safetensors"),
        softsensor.fit(ready[:600], **keys),
    )
    assert sensor.tags == ("a", "b", "c")
    said, expected = sensor.predict(rows[600:]), plain.predict(ready[600:])
    np.testing.assert_allclose(said["prediction"], expected["prediction"], rtol=1e-4, atol=1e-4)

    exported = [
        each.core.snapshot()(*map(torch.from_numpy, each.aligned(new).values()))[0]
        for each, new in ((sensor, rows[600:]), (plain, ready[600:]))
    ]
    np.testing.assert_allclose(*exported, rtol=1e-4, atol=1e-4)
    assert sensor.core.export_metadata()["derived"] == RATIO["derived"]

    failed = sensor.predict(rows[600:].assign(b=0.0))
    assert np.isfinite(failed["prediction"]).all()
    assert failed["status"].iloc[-1] == "input_missing"
    assert "ratio" in failed.iloc[-1].get("blame", failed.iloc[-1].get("suspects"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"positive": "a"}, "is for continuous data"),
        ({"include": "a"}, "is for continuous data"),
        ({"dead_time": {"a": "1h"}}, "is for continuous data"),
        ({"derived": {"x": "log(-[a])"}}, "constant or missing throughout"),
        (RATIO | {"model": "mean"}, "uses no readings"),
    ],
)
def test_a_key_that_cannot_act_on_batches_is_refused(rows, keys, message):
    with pytest.raises(SoftSensorError, match=message):
        softsensor.fit(rows, **KEYS | keys)
