import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from softsensor.report.html.thinning import extremes, stretches


@given(st.integers(1, 3000), st.integers(6, 200), st.integers(0, 99))
def test_extremes_keep_the_ends_and_the_peaks_within_the_limit(length, most, seed):
    random = np.random.default_rng(seed)
    series = random.normal(size=length)
    series[1:][random.random(length - 1) < 0.3] = np.nan
    kept = extremes([series, -series], most)
    assert len(kept) <= most
    assert (np.diff(kept) > 0).all()
    assert {0, length - 1, np.nanargmax(series), np.nanargmin(series)} <= set(kept)
    assert kept[-1] < length
    assert length > most or len(kept) == length


@given(st.integers(1, 2000), st.integers(1, 50), st.integers(0, 99))
def test_stretches_cover_every_row_within_the_limit(length, most, seed):
    random = np.random.default_rng(seed)
    rows = np.flatnonzero(np.r_[True, random.random(length - 1) < 0.2])
    firsts, lasts = stretches(rows, np.cumsum(random.integers(1, 9, length)), 6, most)
    assert len(firsts) <= most
    assert ((firsts[:, None] <= rows) & (rows <= lasts[:, None])).sum(axis=0).tolist() == [1] * len(
        rows
    )


def test_a_skipped_row_or_a_long_pause_ends_a_stretch():
    times = np.array([0, 1, 2, 3, 4, 50, 51])
    firsts, lasts = stretches(np.array([0, 1, 3, 4, 5, 6]), times, 6, 10)
    assert (firsts.tolist(), lasts.tolist()) == ([0, 3, 5], [1, 4, 6])
