"""Any `nn.Module`, by the contract of docs/extending.md."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from softsensor import storage
from softsensor.errors import SoftSensorError
from softsensor.models.neural.ensemble import Ensemble
from softsensor.models.neural.sequence.gru import Gru
from softsensor.models.neural.sequence.lstm import Lstm
from softsensor.models.neural.sequence.tcn import Tcn
from softsensor.models.task import Task
from softsensor.training import windows
from softsensor.training.network import Architecture, tensors_of
from softsensor.training.stacks import Job, run_fit, run_fits
from softsensor.training.trainer import Trainer

ROWS, WINDOW = 400, 6
READINGS = torch.randn(ROWS, 3, generator=torch.Generator().manual_seed(0))
LABELLED = np.arange(9, ROWS, 3)
LABELS = READINGS[LABELLED - 2, 0].double().numpy()
TASK = Task(READINGS, np.arange(ROWS), WINDOW, LABELLED, LABELS, 300, 0)
WINDOWS = TASK.windows(LABELLED)


class Line(nn.Module):
    def __init__(self, tags, window):
        super().__init__()
        self.line = nn.Linear(tags * window, 1)

    def forward(self, window):
        return self.line(window.flatten(1))


class Busy(Line):
    """It has one of everything that a save could drop."""

    def __init__(self, tags, window):
        super().__init__(tags, window)
        self.norm, self.dropout = nn.BatchNorm1d(window), nn.Dropout(0.1)
        self.gain, self.noise = nn.Parameter(torch.tensor(0.5)), nn.Parameter(torch.zeros(1))
        self.fixed = nn.Parameter(torch.ones(1), requires_grad=False)
        self.register_buffer("level", torch.zeros(()), persistent=False)
        self.offset = 0.01 * torch.randn(1)

    def forward(self, window):
        if self.training:
            self.level = 0.9 * self.level + 0.1 * window.mean()
        mean = super().forward(self.dropout(self.norm(window)))[:, 0] * self.gain * self.fixed
        self.last_mean = mean
        return mean + self.level + self.offset, self.noise.exp().expand_as(mean)


class Quantile(Line):
    def losses(self, batch):
        assert batch["labelled"].sum() == (~batch["labelled"]).sum()
        error = (batch["y"] - self.line.bias)[batch["labelled"]]
        return {"pinball": torch.maximum(0.9 * error, -0.1 * error).mean()}


class Smooth(Line):
    def losses(self, batch):
        return {"size": 0.01 * self(batch["window"][~batch["labelled"]]).square().mean()}


def fit(kind, task=TASK, folder=None, progress=lambda *_: None, epochs=20):
    method = Ensemble(partial(kind), epochs=epochs, rate=0.05, batch_size=52)
    (job,) = run_fits([Job(partial(method.fit, task), folder)], Trainer("cpu", 0), progress)
    if job.error:
        raise job.error
    return job.result.predictor, job.histories["network"][0]


def test_the_oldest_row_is_first():
    weights = fit(Line, epochs=40)[0].networks[0].module.line.weight.view(WINDOW, 3)
    expected = torch.zeros(WINDOW, 3)
    expected[-3, 0] = 1
    torch.testing.assert_close(weights, expected, atol=0.05, rtol=0)


def test_the_best_epoch_is_scored_and_saved_whole(tmp_path):
    state = torch.get_rng_state()
    predictor, history = fit(Busy)
    assert torch.get_rng_state().equal(state)
    storage.save(predictor, tmp_path / "saved")
    loaded = storage.load(tmp_path / "saved")
    module = loaded.networks[0].module
    assert module.gain != 0.5 and module.level != 0 and module.fixed == 1
    torch.testing.assert_close(tensors_of(module), predictor.networks[0].tensors, atol=0, rtol=0)
    held = np.arange(len(LABELS)) * 5 // len(LABELS) == 4
    mean, variance = loaded(WINDOWS[held])
    nll = -torch.distributions.Normal(mean, variance.sqrt()).log_prob(torch.tensor(LABELS[held]))
    assert float(nll.mean()) == pytest.approx(history["validation/total"].min(), abs=1e-5)


def test_dropout_and_batch_norm_resume_exactly(tmp_path):
    def stop(name, share):
        if share > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(Busy, folder=tmp_path, progress=stop, epochs=6)
    shares = []
    resumed, _ = fit(Busy, folder=tmp_path, progress=lambda _, s: shares.append(s), epochs=6)
    assert len(shares) == 3
    torch.testing.assert_close(resumed(WINDOWS), fit(Busy, epochs=6)[0](WINDOWS), atol=0, rtol=0)


def test_own_terms_replace_the_usual_loss():
    predictor, history = fit(Quantile, epochs=60)
    assert "train/quality" not in history
    assert 0.9 < float(predictor.networks[0].module.line.bias) < 1.7  # 1.28 for a normal


@pytest.mark.parametrize("every", [3, 1])
def test_terms_that_use_no_label_add_to_the_usual_loss(every):
    rows = np.arange(0, ROWS, every)
    task = replace(TASK, rows=rows, labels=READINGS[rows, 0].double().numpy(), paper=True)
    _, history = fit(Smooth, task, epochs=10 * every)
    assert history["validation/quality"].min() < 0.1
    assert (history["train/size"] > 0).all() == (every > 1)


class TwoColumns(Line):
    def forward(self, window):
        return super().forward(window).repeat(1, 2)


class LogVariance(Line):
    def forward(self, window):
        return super().forward(window), -torch.ones(len(window))


class Counting(Line):
    steps = 0

    def forward(self, window):
        self.steps += self.training
        return super().forward(window) + 0.01 * self.steps


class Lazy(Line):
    def __init__(self):
        nn.Module.__init__(self)
        self.line = nn.LazyLinear(1)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (TwoColumns, "one mean for each case"),
        (LogVariance, "negative variance"),
        (Lazy, "lazy"),
        (Counting, "parameters or buffers"),
        (partial(Line, hidden=3), "hidden"),
        (partial(Line, hidden=nn.ReLU()), "cannot be saved"),
        (type("Hidden", (Line,), {}), "top level"),
        (dict, "torch.nn.Module"),
    ],
)
def test_a_broken_contract_is_named(kind, words):
    with pytest.raises(SoftSensorError, match=words):
        fit(kind)


@pytest.mark.parametrize("kind", ["os.system", "pathlib.Path", "torch.nn.Linear", "this.Net"])
def test_a_file_can_construct_nothing_but_a_users_imported_module(kind):
    with pytest.raises(SoftSensorError):
        Architecture(kind, {}).build()


class Normed(Line):
    capturable = True

    def __init__(self, tags, window):
        super().__init__(tags, window)
        self.norm = nn.BatchNorm1d(window)

    def forward(self, window):
        return super().forward(self.norm(window) ** 2 + window)


@pytest.mark.filterwarnings("error:Training goes on")
@pytest.mark.parametrize(
    "network",
    [
        partial(Lstm, steps=4, hidden=8, layers=2),
        partial(Gru, steps=4, hidden=8, layers=1),
        partial(Tcn, steps=5, hidden=8, kernel=2),
        partial(Normed),
        partial(Busy),
    ],
)
def test_a_module_trains_as_in_lightnings_own_loop(network, monkeypatch):
    method = Ensemble(network, epochs=5, batch_size=35)  # the batches have two sizes
    quick = run_fit(partial(method.fit, TASK), Trainer("cpu")).predictor
    monkeypatch.setattr(windows, "CUT_VALUES", 0)
    plain = run_fit(partial(method.fit, TASK), Trainer("cpu", capture=False)).predictor
    torch.testing.assert_close(
        quick.networks[0].tensors, plain.networks[0].tensors, atol=1e-4, rtol=1e-3
    )
