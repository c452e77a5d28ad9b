"""How a sweep is cut into stacks. It needs no GPU."""

from types import SimpleNamespace

import pytest

from softsensor.experiments import sweep, workers
from softsensor.experiments.plan import load_jobs, plan_jobs, share_out
from softsensor.experiments.request import Request
from softsensor.training import stacks
from tests.training.test_stacks import member


def planned(*overrides):
    request = Request(True, overrides=["dataset.rows=400", "seed=range(500)", *overrides])
    return load_jobs(plan_jobs(request), sweep=True)[1]


def sizes(parts):
    return [len(part.jobs) for part in parts]


def test_500_small_networks_are_one_stack_on_a_gpu_and_ten_on_a_cpu(monkeypatch):
    whole = planned("model=ssvaer")
    monkeypatch.setattr(workers, "finds_gpu", lambda _: True)
    monkeypatch.setattr(workers, "run_here", lambda parts, *_: sizes(parts))
    assert sweep._run(whole, None, None, None, []) == [500]
    assert sizes(share_out(whole, 64, gpus=2)) == [250, 250]
    assert sizes(share_out(whole, 2)) == [50] * 10


@pytest.mark.parametrize("keys", [["model=ssvaer", "trainer=cpu"], ["model=lstm"]])
def test_what_a_gpu_would_not_stack_stays_in_small_parts(keys):
    assert sizes(share_out(planned(*keys, "seed=range(100)"), 1, gpus=1)) == [50, 50]


def test_a_gpus_budget_holds_500_jobs_of_ten_members():
    orders = [SimpleNamespace(member=member())] * 5000
    assert len(stacks._split(orders, stacks.BUDGET["gpu"])) == 1
