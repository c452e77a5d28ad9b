"""Polls a live sensor with the saved readings. It runs under every release."""

from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parent / "version2"
KEYS = {
    "opcua.endpoint": "opc.tcp://127.0.0.1:1",
    "opcua.nodes": "ns=2;s={tag}",
    "opcua.lab": "ns=2;s=Lab",
    "opcua.lab_time": "sampled",
    "timezone": "UTC",
    "ramp": "30min",
}
MINUTE = 60 * 10**9
STOPPED = 18  # polls before the state was saved, with a ramp and a grid step under way


def poll(engine, sample, polls):
    """Every five minutes, so every other poll falls between grid points."""
    process, lab = (
        pd.read_csv(FOLDER / f"continuous-{name}.csv", index_col=0, parse_dates=True)
        for name in ("readings", "lab")
    )
    results = {time.value + 15 * MINUTE: (time.value, value) for time, value in lab["y"].items()}
    lines = []
    for time, row in process.resample("5min").interpolate()[polls].iterrows():
        engine.unseen(time.value)
        if time.value in results:
            engine.take_result(sample(*results[time.value]), after_outage=False)
        output = engine.poll(time.value, [sample(time.value, value) for value in row])
        lines.append((*output.numbers, output.status))
    return pd.DataFrame(lines, columns=["prediction", "std", "lower", "upper", "status"])
