"""The page of a sweep. It imports no torch, since the sweep's main process has none."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pandas as pd

from softsensor.data.record import Target
from softsensor.evaluation import run_folder
from softsensor.evaluation.verdict.cautions import NOTABLE
from softsensor.evaluation.wording import change, count, number, percent
from softsensor.report.html.blocks import Block, Finding, Page, Table, Tone
from softsensor.report.runs.reading import Job, read_job
from softsensor.report.sweeps import comparison
from softsensor.report.sweeps.comparison import fraction_text
from softsensor.report.sweeps.results import (
    Problem,
    halvings,
    label,
    problems,
    read_results,
    varied,
)

MOST_CHARTS = 40
MOST_FINDINGS = 3  # problems; with more, their answers go into a table
_JOBS_PER_ERROR = 10


def write_sweep_page(out: Path) -> None:
    results = read_results(out / run_folder.RESULTS)
    found = problems(results)
    answers: dict[str, list[Finding]] = {}
    sections: dict[str, list[Block]] = {}
    limited = defaultdict(list)  # for each limit, the problems that have it
    for problem in found:
        job = _best_job(out, problem)
        target = job.target if job else Target("")
        title = problem.name
        if job and f"target={target.name}" not in title:
            title += f": {target.name}"
        answers[title] = [_best(problem, job, target.unit), _half_as_often(problem, target.unit)]
        sections[title] = comparison.blocks(problem, target, len(sections) < MOST_CHARTS)
        for limit in _limits(job) if job else ():
            limited[limit].append(problem.name)

    failed = results[results["status"] != "ok"]
    cautions = [
        limit if len(names) == len(found) else f"{'; '.join(names)}: {limit}"
        for limit, names in limited.items()
    ]
    if len(failed):
        cautions.insert(
            0, f"{len(failed):,} of {count(results['run'].nunique(), 'job')} failed: see below."
        )
    facts = [f"{key} {', '.join(results[key].unique())}" for key in run_folder.GROUPS]
    seeds = results["seed"].nunique()
    findings, summary = _arrange(answers)
    Page(
        f"Sweep of {count(results['run'].nunique(), 'job')}",
        [*facts, *[count(seeds, "seed")] * (seeds > 1)],
        findings,
        cautions,
        {"The answers": summary, "Failed jobs": _failures(results, failed), **sections},
    ).write(out / run_folder.PAGE)


def _best_job(out: Path, problem: Problem) -> Job | None:
    """None if someone has kept only results.csv."""
    jobs = problem.jobs[problem.jobs["sensor"] == problem.best]
    folder = out / jobs["run"].iloc[jobs["label_fraction"].argmax()]
    if not (folder / run_folder.METRICS).is_file():
        return None
    job = read_job(folder)
    return job.of_target(jobs["target"].iloc[0]) if "targets" in job.metrics else job


def _best(problem: Problem, job: Job | None, unit: str) -> Finding:
    fraction, best = problem.fractions[-1], problem.best
    rmse = problem.errors[best][fraction].mean()
    last_lab, constant, ridge = (row[fraction] for row in problem.baselines.values())
    naive, rival = min((last_lab, "the last lab result"), (constant, "a constant"))
    tone: Tone = "bad"
    if rmse >= (1 - NOTABLE) * naive:
        answer = f"None beats {rival}"
    elif rmse > (1 + NOTABLE) * ridge:
        answer, tone = "None beats plain ridge regression", "doubtful"
    else:
        answer, tone = f"{best}: {percent(1 - rmse / naive)} less error than {rival}", "plain"
    share = "all" if fraction == 1 else fraction_text(fraction)
    evidence = (
        f"With {share} of the lab results, {best} has an RMSE of {number(rmse, unit)}, against "
        f"{number(last_lab)} for the last result and {number(constant)} for a constant."
    )
    if best != "ridge":
        evidence += f" Ridge regression has {number(ridge)}."
    if len(problem.errors) > 1:
        evidence += " The best was picked by this same score, which flatters it a little."
    own = job.metrics.get("verdict", {}) if job else {}
    line = (
        f"Its own verdict, against the last lab result: {own['summary']}."
        if "answer" in own
        else ""
    )
    if tone == "plain" and own.get("answer", "yes") != "yes":
        tone = "doubtful"
    return Finding("Which model does best?", answer, evidence, tone, line)


def _half_as_often(problem: Problem, unit: str) -> Finding:
    question = "How much accuracy is lost if the lab samples half as often?"
    steps = halvings(problem.errors[problem.best])
    if not steps:
        advice = "To find out, sweep over label_fraction=0.25,0.5,1."
        return Finding(question, "This sweep does not show it", advice)
    step = steps[0]
    answer = f"The error grows by {'about ' * step.interpolated}{percent(step.ratio - 1)}"
    if not step.ratio > 1 + NOTABLE:
        answer = "None that shows on this data"
    evidence = (
        f"From {fraction_text(step.fraction)} of the lab results to "
        f"{fraction_text(step.fraction / 2)}, the RMSE of {problem.best} goes from "
        f"{number(step.before)} to {number(step.after, unit)}"
        f"{', an estimate between two fractions that were run' * step.interpolated}."
    )
    if step.seeds:
        evidence += f" Over the seeds, it changes by {' to '.join(map(change, step.seeds))}."
    if step.ratio < 1 - NOTABLE:
        evidence += " A fall comes from the luck of which results were kept; do not count on it."
    return Finding(question, answer, evidence)


def _limits(job: Job) -> list[str]:
    values = job.details.values
    results = len(values["last_lab"]) if job.is_batch else values["scored"]
    return [caution.text for caution in job.trial.limits(results)]


def _arrange(answers: dict[str, list[Finding]]) -> tuple[list[Finding], list[Block]]:
    if len(answers) > MOST_FINDINGS:
        head = ["", *(finding.question for finding in next(iter(answers.values())))]
        rows = [[name, *(finding.answer for finding in own)] for name, own in answers.items()]
        return [], [Table("", "", head, rows, words=3)]
    return [
        replace(finding, question=f"{name} · {finding.question}") if len(answers) > 1 else finding
        for name, own in answers.items()
        for finding in own
    ], []


def _failures(results: pd.DataFrame, failed: pd.DataFrame) -> list[Block]:
    numbers = [key for key in ("label_fraction", "seed") if results[key].nunique() > 1]
    keys = list(dict.fromkeys(["dataset", "model", *varied(results), *numbers]))
    rows = []
    for error, jobs in failed.groupby("status", sort=False):
        names = [label(job, keys) for _, job in jobs.head(_JOBS_PER_ERROR).iterrows()]
        if len(jobs) > len(names):
            names.append(f"and {len(jobs) - len(names):,} more in {run_folder.RESULTS}")
        rows.append([str(error), "; ".join(names), f"{len(jobs):,}"])
    return [Table("", "", ["Error", "Jobs", "Count"], rows, words=2)] if rows else []
