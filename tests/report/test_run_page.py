import base64
import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore
from sklearn.decomposition import PCA

from scripts.speed.report import enlarge
from softsensor import storage
from softsensor.cli.main import run as command
from softsensor.evaluation.misses import unusual_tags
from softsensor.io.writing import write_csv
from softsensor.report.runs import continuous
from softsensor.report.runs.accuracy import FLAGS
from softsensor.report.runs.model_details import project
from softsensor.report.runs.page import write_run_page
from softsensor.report.runs.reading import read_run
from softsensor.sensor.predictions import Status


def figures(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    return [json.loads(text) for text in re.findall('"application/json">(.*?)</script>', page)]


def points(figure, name):
    """Of all the traces whose name starts so."""
    traces = [trace for trace in figure["data"] if trace["name"].startswith(name)]
    values = [np.frombuffer(base64.b64decode(trace["y"]["bdata"])) for trace in traces]
    return pd.Series(np.concatenate(values), [x for trace in traces for x in trace["x"]])


def test_a_short_run_shows_every_prediction_and_result(continuous_run):
    table = pd.read_csv(continuous_run / "predictions.csv")
    timeline = figures(continuous_run)[0]
    for name, column in (("Prediction", "prediction"), ("Lab result", "measured")):
        drawn, expected = points(timeline, name).dropna().sort_index(), table.dropna(subset=column)
        assert drawn.tolist() == pytest.approx(expected[column].tolist(), rel=1e-14)
        assert pd.to_datetime(drawn.index).tolist() == pd.to_datetime(expected["time"]).tolist()


def test_the_tag_that_matters_is_first_with_its_delay_and_effect(continuous_run, awkward_names):
    table = continuous.describe(read_run(continuous_run))[1]["Which tags matter"][0]
    tag, _, rise, effect, delay = table.rows[0]
    assert (tag.text, delay) == (awkward_names[0], "30min")
    assert float(effect) / float(rise) == pytest.approx(2, rel=0.15)


def test_a_million_rows_stay_small_and_keep_what_stands_out(own_run):
    table = enlarge(own_run, 1_000_000)
    write_run_page(own_run)
    assert (own_run / "report.html").stat().st_size < 10_000_000
    timeline = figures(own_run)[0]
    for name, columns in (
        ("Prediction", ["prediction"]),
        ("Lab", ["measured"]),
        ("95", ["lower", "upper"]),
    ):
        drawn = points(timeline, name)
        assert (drawn.min(), drawn.max()) == (
            table[columns].min().min(),
            table[columns].max().max(),
        )
    strips = [trace for trace in timeline["data"] if trace["type"] == "bar"]
    for flag, trace in zip(timeline["layout"]["yaxis3"]["ticktext"], strips, strict=True):
        firsts = np.array(trace["base"], "datetime64[us]")
        lasts = firsts + np.frombuffer(base64.b64decode(trace["x"]["bdata"])).astype("m8[ms]")
        times = table["time"][table["status"] == flag].to_numpy()
        assert (times <= lasts[firsts.searchsorted(times, "right") - 1]).all()
    assert len(strips) == table["status"].nunique() - 1


def test_the_line_breaks_where_the_unit_is_off_or_rows_are_missing(own_run):
    table = pd.read_csv(own_run / "predictions.csv", parse_dates=["time"])
    table.loc[20:29, ["measured", "prediction", "lower", "upper"]] = np.nan
    table.loc[20:29, "status"] = "off"
    table.loc[100:, "time"] += pd.Timedelta(days=2)
    write_csv(table, own_run / "predictions.csv")
    write_run_page(own_run)
    line = points(figures(own_run)[0], "Prediction")
    assert np.flatnonzero(line.isna())[:-1].tolist() == [20, 91]


def test_the_latent_map_is_coloured_by_quality_and_by_spread(own_run):
    vectors = np.random.default_rng(0).normal(size=(500, 4)).astype(np.float32)
    latent = {"vectors": vectors, "quality": vectors[:, 0], "spread": np.abs(vectors[:, 1])}
    details = storage.load(own_run / "details.safetensors")
    details.values["latent"] = latent
    storage.save(details, own_run / "details.safetensors")
    write_run_page(own_run)
    for figure, key in zip(figures(own_run)[-2:], ("quality", "spread"), strict=True):
        colours = base64.b64decode(figure["data"][0]["marker"]["color"]["bdata"])
        assert np.frombuffer(colours).tolist() == latent[key].tolist()


def test_the_map_has_the_principal_components():
    vectors = np.random.default_rng(0).normal(size=(40, 4)) * [1, 5, 2, 0.1] + 7
    assert np.abs(project(vectors, "pca")) == pytest.approx(np.abs(PCA(2).fit_transform(vectors)))


@pytest.mark.parametrize("method", ["pca", "tsne"])
@pytest.mark.parametrize("vectors", [np.ones((5, 3)), np.arange(3.0)[:, None]])
def test_a_degenerate_latent_space_still_has_a_map(vectors, method):
    places = project(vectors, method)
    assert places.shape == (len(vectors), 2)
    assert np.isfinite(places).all()


@pytest.mark.parametrize("name", ["a=b", "${x}, [1]", "null", "résumé 1"])
@pytest.mark.parametrize("key", ["", "run="])
def test_the_command_takes_the_folder_as_typed(own_run, monkeypatch, name, key):
    folder = own_run.rename(own_run.with_name(name))
    written = (folder / "report.html").read_bytes()
    (folder / "report.html").unlink()
    monkeypatch.chdir(folder.parent)
    assert command(["report", f"{key}./{name}" if key else name]) == 0
    assert (folder / "report.html").read_bytes() == written


def test_the_command_draws_one_job_of_a_sweep(sweep_run):
    job = sweep_run / pd.read_csv(sweep_run / "results.csv")["run"][0]
    assert command(["report", str(job)]) == 0
    assert "one lab result in 2" in (job / "report.html").read_text(encoding="utf-8")


def test_the_command_draws_t_sne(batch_run):
    before = figures(batch_run)[-1]
    assert command(["report", str(batch_run), "latent=tsne"]) == 0
    after = figures(batch_run)[-1]
    assert after["layout"]["xaxis"]["title"]["text"] == "t-SNE axis 1"
    assert after["data"][0]["x"] != before["data"][0]["x"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name one run's folder"),
        (["run", "run=run"], "Name one run's folder"),
        (["nowhere"], "There is no folder nowhere"),
        (["."], "holds no finished run"),
        (["run", "latnet=tsne"], "Unknown key 'latnet'. Nearest first: 'latent'"),
        (["run", "latent=umap"], "Unknown latent 'umap'"),
        (["run", "latent=tsne"], "has no latent space"),
        (["run", "plugins=no_such_module"], "no_such_module"),
    ],
)
def test_mistakes_get_a_short_message(own_run, monkeypatch, capsys, words, message):
    monkeypatch.chdir(own_run.parent)
    assert command(["report", *words]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("content", ["", "time;measured\n1;2\n", "time,measured\n1/2/25,3\n"])
def test_predictions_that_were_saved_over_are_refused(own_run, capsys, content):
    (own_run / "predictions.csv").write_text(content)
    assert command(["report", str(own_run)]) == 1
    assert "predictions.csv is not as `train` wrote it" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("scale", "offset", "start"),
    [
        (0, 7, None),
        (1e-9, 0, "2025-10-25 00:00+02:00"),
        (1, 1e9, "2025-03-01"),
    ],
)
def test_odd_targets_and_clocks_get_a_clean_page(tmp_path, scale, offset, start):
    tag = np.random.default_rng(0).normal(size=400)
    table = pd.DataFrame({"tag": tag, "flat": 1.0, "y": offset + scale * (tag + np.roll(tag, 99))})
    if start:
        table.insert(0, "Time", pd.date_range(start, periods=400, freq="5min"))
    table.to_csv(tmp_path / "plant.csv", index=False)
    keys = [f"process={tmp_path / 'plant.csv'}", "target=y", "lab_delay=1", f"out={tmp_path}/run"]
    assert command(["train", "dataset=continuous", "model=ridge", *keys]) == 0
    page = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    words = re.sub("<script.*?</script>", "", page[: page.index("<details>")])
    assert not re.search(r"\b(nan|inf|None)\b", words)
    assert ("never change" in words) == (scale == 0)
    last = pd.read_csv(tmp_path / "run" / "predictions.csv").iloc[-1, 0]
    assert points(figures(tmp_path / "run")[0], "Prediction").dropna().index[-1] == last


def test_the_worst_misses_name_the_tag_that_moved_and_no_control_character(tmp_path, capsys):
    """A tag that never mattered in training jumps, and the quality with it."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(800, 2)), columns=["feed", "leak\x1b[2J\x07"])
    table["y\x9b"] = (5 + table["feed"] + random.normal(0, 0.1, 800))[::4]
    table.iloc[700, 1:] += [30, -9]
    table.to_csv(tmp_path / "plant.csv", index=False)
    keys = [
        f"process={tmp_path / 'plant.csv'}",
        "target=y\x9b",
        "lab_delay=1",
        f"out={tmp_path}/run",
    ]
    assert command(["train", "dataset=continuous", "model=ridge", *keys]) == 0
    run = read_run(tmp_path / "run")
    assert run.sensor.target.name == "y"
    misses = continuous.describe(run)[1]["The held-out period"][-1]
    errors = (run.table["measured"] - run.table["prediction"]).abs().nlargest(10)
    assert [row[0].text for row in misses.rows] == [f"Row {r}" for r in run["row"][errors.index]]
    change = table.iloc[700, 1] - table.iloc[696, 1]
    assert (misses.rows[0][0].text, misses.rows[0][-1].lines[0]) == (
        "Row 700",
        f"leak [2J {change:+.1f}",
    )
    page = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    texts = page[: page.index("<details>")], (tmp_path / "run" / "predictions.csv").read_text()
    assert not re.search(r"[\x1b\x07\x9b]|\\u001b", "".join([*texts, *capsys.readouterr()]))


def test_a_missed_batch_has_its_unusual_tag_and_phase():
    readings = np.random.default_rng(0).normal(size=(30, 10, 2))
    readings[7, 4:, 1] -= 5
    parts = {"names": ["fill", "react"], "edges": np.array([0, 0.4, 1])}
    ((move, *_),) = unusual_tags(readings, np.array([7]), ["a", "b"], parts)
    score = zscore(readings[:, 4:, 1].mean(axis=1))[7]
    assert move == {"tag": "b", "change": pytest.approx(score), "part": "react"}


def test_each_delay_is_where_its_chart_peaks_and_the_chart_ends_with_the_response(continuous_run):
    run = read_run(continuous_run)
    table, chart = continuous.describe(run)[1]["Which tags matter"]
    lags, response = (
        np.frombuffer(base64.b64decode(chart.figure["data"][0][k]["bdata"])) for k in "xz"
    )
    sizes = np.abs(response).reshape(-1, len(lags))
    peaks = [f"{lag:.0f}min" if lag else "at once" for lag in lags[sizes.argmax(axis=1)]]
    assert [row[-1] for row in table.rows] == peaks
    assert sizes[:, -2].max() >= sizes.max() / 10


def test_every_status_has_a_meaning_on_the_page():
    assert {status.name for status in Status} - set(FLAGS) == {"ok"}
