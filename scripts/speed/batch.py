"""The batch networks against plain loops: `nn.Linear`, a `DataLoader` and default Adam."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from scripts.bench_batch import method
from scripts.plain_loop import layers, nll
from softsensor.data.batches import BatchSet
from softsensor.data.options import DataOptions
from softsensor.data.public.batch import fmc_dryer
from softsensor.data.simulated.mixer import mixer
from softsensor.evaluation.cross_validation import evaluate_batches
from softsensor.models.batch.latent import Examples, RegressionTask
from softsensor.models.task import BatchTask
from softsensor.preprocessing.batch.trace import read_traces
from softsensor.sensor.batch.fit import prepare_training
from softsensor.sensor.batch.options import BatchOptions
from softsensor.training.threads import one_thread
from softsensor.training.together import train_modules

Row = tuple[str, str, str]
PLAIN_FOLDS = 30  # of the 435, timed and scaled up


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def plain_loop(
    network: nn.Module, loss: Callable[..., Tensor], settings: Any, train: Any, validation: Any
) -> float:
    """Trains on the whole set in each step, and gives the last validation loss."""
    loader = DataLoader(TensorDataset(*train), batch_size=len(train[0]), shuffle=True)
    optimiser = torch.optim.Adam(network.parameters(), settings.rate)
    for _ in range(settings.epochs):
        for x, y in loader:
            optimiser.zero_grad()
            loss(network(x), y).backward()
            optimiser.step()
        with torch.no_grad():
            checked = loss(network(validation[0]), validation[1])
    return float(checked)


def task_of(data: BatchSet) -> BatchTask:
    training = prepare_training(data, BatchOptions(), read_traces(data))
    return training.with_results(np.array([batch.quality for batch in data.batches]), 0).task


def autoencoder() -> list[Row]:
    data = fmc_dryer(DataOptions())
    encoder, rows = method(data, "ae_hnn", "model/encoder=paper4").encoder, task_of(data).rows
    held = np.arange(len(rows)) % 5 == 0
    rows = rows - rows[~held].mean(axis=0)
    train, test = torch.from_numpy(rows[~held]).float(), torch.from_numpy(rows[held]).float()

    def ours() -> float:
        member, axes = encoder.member(rows[~held], 0)
        (trained,) = train_modules([member])
        rebuilt = trained.module.decoder(trained.module((test @ axes).T[None]))
        return float((rebuilt[0].T @ torch.linalg.pinv(axes) - test).square().mean())

    widths = (rows.shape[1], *encoder.hidden, encoder.latent)
    network = layers((*widths, *widths[-2::-1]), nn.ELU)
    error, seconds = timed(lambda: ours())
    plain_error, plain = timed(
        lambda: plain_loop(network, nn.MSELoss(), encoder, (train, train), (test, test))
    )
    return [
        ("paper4 on fmc_dryer", f"{plain / seconds:.1f}x ({seconds:.1f} s; {plain:.0f} s)", "5x"),
        ("its held-out reconstruction error", f"{error:.3f}; plain {plain_error:.3f}", "the same"),
    ]


def hnn_folds() -> list[Row]:
    data = mixer(DataOptions())
    data = replace(data, batches=data.batches[:30])
    model, task = method(data, "ae_hnn", "model.encoder.latent=16"), task_of(data)
    encoding = (model.with_fitted_encoder(task)).encoder
    x, y = encoding(torch.from_numpy(task.rows)).float(), torch.from_numpy(task.labels).float()
    masks = [torch.tensor(np.isin(range(30), pair)) for pair in combinations(range(30), 2)]
    folds = [((x[~held], y[~held]), (x[held], y[held])) for held in masks]
    hnn = model.regressor

    def plain_folds() -> None:
        for fold in folds[:PLAIN_FOLDS]:
            network = layers((16, *hnn.hidden, 2), nn.Sigmoid)
            plain_loop(network, lambda out, y: nll(y, *out.T).mean(), hnn, *fold)

    tasks = [RegressionTask(Examples(*train), Examples(*held), 0) for train, held in folds]
    _, seconds = timed(lambda: hnn.fit_many(tasks))
    plain = timed(plain_folds)[1] * len(folds) / PLAIN_FOLDS
    options = BatchOptions(validation="leave_two_out", share_encoder=True, early_stages=0)
    _, whole = timed(lambda: evaluate_batches(data, model, options))
    return [
        ("435 HNN folds", f"{plain / seconds:.0f}x ({seconds:.2f} s; {plain:.0f} s)", "30x"),
        ("leave-two-out, 5 HNNs a fold, with all scoring", f"{whole:.1f} s", ""),
    ]


def measure() -> list[Row]:
    import softsensor.training.loop  # noqa: F401  (importing Lightning is no part of a fit)

    torch.manual_seed(0)
    with one_thread():
        return [*autoencoder(), *hnn_folds()]
