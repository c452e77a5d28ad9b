import html
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from softsensor.evaluation.published import PUBLISHED_RMSE
from softsensor.io.writing import write_csv
from softsensor.report.sweeps import comparison
from softsensor.report.sweeps.page import write_sweep_page
from softsensor.report.sweeps.results import NUMBERS, halvings, problems, read_results

JOB = dict.fromkeys(NUMBERS, 5.0) | {
    "dataset": "plant",
    "model": "ridge",
    "protocol": "live",
    "label_fraction": 1.0,
    "seed": 0,
    "status": "ok",
    "run": "gone",
}


def problems_of(folder, *jobs):
    write_csv(pd.DataFrame([JOB | job for job in jobs]), folder / "results.csv")
    return problems(read_results(folder / "results.csv"))


def page_text(folder):
    write_sweep_page(folder)
    page = (folder / "report.html").read_text(encoding="utf-8")
    return html.unescape(
        re.sub("<[^>]*>", "", page[page.index("<body>") : page.rindex("</section>")])
    )


def test_halving_is_exact_where_run_and_interpolated_between():
    fractions = np.array([0.01, 0.2, 0.5, 1])
    errors = pd.DataFrame([fractions**-0.5, 2 * fractions**-0.5], columns=fractions)
    steps = halvings(errors)
    assert [(s.fraction, s.interpolated) for s in steps] == [(1, False), (0.5, True), (0.2, True)]
    assert [step.ratio for step in steps] == pytest.approx([2**0.5] * 3)


def test_halving_compares_only_seeds_that_finished_both():
    (step,) = halvings(pd.DataFrame({1.0: [1.0, 9.0], 0.5: [1.2, np.nan]}))
    assert (step.before, step.after) == (1.0, 1.2)


def test_the_page_answers_the_plants_question(tmp_path):
    cells = [(1, 0, 1.0), (1, 1, 1.0), (0.5, 0, 1.1), (0.5, 1, 1.3)]
    problems_of(tmp_path, *({"label_fraction": f, "seed": s, "rmse": e} for f, s, e in cells))
    text = page_text(tmp_path)
    assert "The error grows by 20%" in text
    assert "+10% to +30%" in text
    assert "ridge: 80% less error than a constant" in text


def test_one_fraction_and_a_loss_are_said(tmp_path):
    problems_of(tmp_path, {"rmse": 6.0, "baseline_mean_rmse": 9.0})
    text = page_text(tmp_path)
    assert "This sweep does not show it" in text
    assert "None beats the last lab result" in text


def test_only_like_is_compared_with_like(tmp_path):
    jobs = [{"target": t, "model.knots": k} for t in ("101.10", "NA", "=x") for k in (4, 8)]
    found = problems_of(tmp_path, *jobs)
    assert [p.name for p in found] == [f"plant, target={t}" for t in ("101.10", "NA", "=x")]
    assert list(found[0].errors) == ["ridge, model.knots=4", "ridge, model.knots=8"]


def test_the_best_of_each_column_is_marked_even_if_it_is_a_baseline(tmp_path):
    cells = [("a", 1, 1.0), ("b", 1, 2.0), ("a", 0.5, 4.0), ("b", 0.5, 3.0), ("a", 0.1, 7.0)]
    jobs = [
        {"model": m, "label_fraction": f, "rmse": e, "baseline_mean_rmse": 4.5} for m, f, e in cells
    ]
    table = comparison.error_table(problems_of(tmp_path, *jobs)[0], {}, "")
    marked = {
        head: [r[0] for r in table.rows if r[at].best] for at, head in enumerate(table.head[1:4], 1)
    }
    assert marked == {"10%": ["A constant (the training mean)"], "50%": ["b"], "100%": ["a"]}


@pytest.mark.parametrize(
    ("protocol", "target", "shown"),
    [("paper", "SO2", True), ("paper", "H2S", False), ("live", "SO2", False)],
)
def test_published_figures_stand_only_beside_the_same_experiment(tmp_path, protocol, target, shown):
    job = {"dataset": "sru", "model": "fcnn", "protocol": protocol, "label_fraction": 0.143}
    paper = comparison.published(problems_of(tmp_path, job)[0], target)
    expected = {"fcnn": [PUBLISHED_RMSE["sru"]["fcnn"][4]]} if shown else {}
    assert {name: row.tolist() for name, row in paper.items()} == expected


def test_a_sweep_in_which_all_failed_shows_the_error_as_text(tmp_path):
    problems_of(tmp_path, {"status": "Unknown target '<script>'", "rmse": np.nan})
    text = page_text(tmp_path)
    assert "1 of 1 job failed" in text
    assert "Unknown target '<script>'" in text


def test_the_command_draws_a_sweep_without_torch(sweep_run):
    code = (
        "import sys; from softsensor.cli.main import run; assert run(['report', sys.argv[1]]) == 0;"
        "print(sorted({'torch', 'sklearn', 'plotly.graph_objs'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code, sweep_run], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "[]"


def test_a_sweep_of_one_seed_and_no_network_speaks_of_neither(sweep_run):
    page = (sweep_run / "report.html").read_text(encoding="utf-8").partition("<script>")[0]
    assert "Its own verdict" in page and "seed" not in page and "network" not in page
