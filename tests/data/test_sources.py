import hashlib
import http.server
import threading
from functools import partial

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from softsensor.data.options import DataOptions
from softsensor.data.public import continuous as benchmarks
from softsensor.data.public.download import PublicFile
from softsensor.data.simulated import column
from softsensor.errors import SoftSensorError


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A file on a local server, with an empty cache and no data folder."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.delenv("SOFTSENSOR_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "file.txt").write_text("1 2 3")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/file.txt"
        yield PublicFile("set/file.txt", url, hashlib.sha256(b"1 2 3").hexdigest())
        server.shutdown()


def test_a_file_is_fetched_once_and_checked(served, tmp_path):
    path = served.fetch()
    (tmp_path / "file.txt").unlink()
    assert served.fetch().read_text() == "1 2 3"
    path.write_text("1 2")
    with pytest.raises(SoftSensorError, match="corrupt"):
        served.fetch()


def test_a_missing_file_is_named_with_its_address_and_place(served, tmp_path, monkeypatch):
    monkeypatch.setenv("SOFTSENSOR_DATA", str(tmp_path / "data"))
    (tmp_path / "file.txt").unlink()
    with pytest.raises(SoftSensorError) as error:
        served.fetch()
    assert served.url in str(error.value)
    assert str(tmp_path / "data/set/file.txt") in str(error.value)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        pytest.param(name, sizes, marks=pytest.mark.public_data(name))
        for name, sizes in {
            "debutanizer": [1200, 400, 790],
            "sru": [6000, 2000, 2071],
            "gas_turbine": [15039, 7152, 14542],
        }.items()
    ],
)
def test_the_published_splits(name, sizes):
    record = getattr(benchmarks, name)(DataOptions())
    split = np.searchsorted(
        [record.validation_start, record.test_start], record.lab.sampled, "right"
    )
    assert list(np.bincount(split)) == sizes
    assert set(record.descriptions) == set(record.readings.tags)


@pytest.mark.public_data("debutanizer")
def test_the_papers_debutanizer_inputs():
    table, t = np.loadtxt(benchmarks.DEBUTANIZER.fetch(), skiprows=1), 100
    expected = [
        *table[t, :5],
        *table[[t - 1, t - 2, t - 3], 4],
        table[t, 5:7].mean(),
        table[t - 4, 7],
    ]
    paper = benchmarks.debutanizer(DataOptions()).paper
    assert list(paper.readings.values[t - 4]) == expected
    assert paper.lab.values[t - 4] == table[t, 7]


@pytest.mark.public_data("sru")
def test_the_papers_sru_inputs():
    table, t = np.loadtxt(benchmarks.SRU.fetch(), skiprows=1), 100
    paper = benchmarks.sru(DataOptions()).paper
    assert list(paper.readings.values[t - 9]) == [*table[[t, t - 5, t - 7, t - 9], :5].T.ravel()]
    assert paper.lab.values[t - 9] == table[t, 6]


def test_the_column_follows_its_tray_balances():
    feed, light, liquid, reflux, boilup, alpha = settings = (1.0, 0.5, 0.9, 2.0, 2.4, 1.9)
    distillate, bottoms = boilup + feed * (1 - liquid) - reflux, reflux + feed * liquid - boilup

    def change(_, x):
        y, flow = alpha * x / (1 + (alpha - 1) * x), np.zeros(len(x))
        for lower in range(len(x) - 1):
            stripping = lower < column.FEED_STAGE
            rising = (boilup + feed * (1 - liquid) * (not stripping)) * y[lower]
            falling = (reflux + feed * liquid * stripping) * x[lower + 1]
            flow[lower : lower + 2] += [falling - rising, rising - falling]
        flow[[0, column.FEED_STAGE, -1]] += [-bottoms * x[0], feed * light, -distillate * x[-1]]
        return flow / column.HOLDUP

    x = column.compositions(column.Operation(*(np.full(1500, value) for value in settings)))
    times = column.STEP * np.arange(1500)
    exact = solve_ivp(change, times[[0, -1]], x[0], "LSODA", times, rtol=1e-8).y.T
    np.testing.assert_allclose(x, exact, atol=0.01)
    assert distillate * x[-1, -1] + bottoms * x[-1, 0] == pytest.approx(feed * light, rel=1e-4)


def test_the_column_is_seeded_with_a_sparse_late_lab():
    first, again, other = (column.simulate(480, seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.readings.values, again.readings.values)
    assert not np.array_equal(first.lab.values, other.lab.values)
    assert (len(first.readings), len(first.lab)) == (480, 20)
    assert set(first.lab.known - first.lab.sampled) == {3600 * 10**9}
