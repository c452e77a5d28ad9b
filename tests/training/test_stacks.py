from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping

from softsensor import storage
from softsensor.errors import SoftSensorError
from softsensor.models.neural.fcnn import Fcnn
from softsensor.models.neural.ssvaer import Ssvaer
from softsensor.models.neural.svaer import Svaer
from softsensor.training.capture import dense, kernels
from softsensor.training.loader import StackedLoader, widths
from softsensor.training.member import Member, Schedule
from softsensor.training.network import Architecture, tensors_of
from softsensor.training.stacks import Job, run_fit, run_fits
from softsensor.training.together import fit_together, train_members
from softsensor.training.trainer import Trainer

SCHEDULE = Schedule(epochs=5, rate=1e-2, warmup=2, least_rate=1e-4, batch_size=100)
CPU = Trainer("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def data(rows, every, seed):
    x = torch.randn(10, rows, generator=torch.Generator().manual_seed(seed))
    labelled = (torch.arange(rows) % every == 0).float()[None]
    y = (x[:1] - x[1:2] ** 2 / 2) * labelled
    return {
        "x": x,
        "y": y,
        "labelled": labelled,
        "x_next": x.roll(-1, 1),
        "paired": labelled * 0 + 1,
    }


def member(kind=Ssvaer, every=20, seed=0, data_seed=0, schedule=SCHEDULE):
    train, validation = data(330, every, data_seed), data(120, every, data_seed + 100)
    needed = "labelled" if kind.supervised else None
    network = Architecture.of(kind, inputs=10, widths=(10, 7, 4))
    return Member(network, schedule, seed, train, validation, needed=needed)


def ask(*members):
    return partial(train_members, list(members))


def assert_same(a, b, tolerance=0.0):
    assert a.best_epoch == b.best_epoch
    torch.testing.assert_close(a.tensors, b.tensors, rtol=tolerance, atol=tolerance)
    for name, curve in a.history.items():
        np.testing.assert_allclose(curve, b.history[name], rtol=tolerance, atol=tolerance)


def plain_training(one, clip=None):
    """Each epoch's validation loss and weights, from an ordinary loop."""
    network, losses, kept = one.untrained(), [], []
    adam = torch.optim.Adam(network.parameters())
    loader = StackedLoader([one], network, torch.device("cpu"))
    for epoch in range(SCHEDULE.epochs):
        adam.param_groups[0]["lr"] = SCHEDULE.rate_at(epoch)
        for batch in loader.epoch(epoch):
            adam.zero_grad()
            sum(network.losses(batch).values()).backward()
            if clip:
                torch.nn.utils.clip_grad_norm_(network.parameters(), clip)
            adam.step()
        losses.append(sum(network.losses(loader.held).values()).item())
        kept.append({name: w.detach().clone() for name, w in tensors_of(network).items()})
    return losses, kept


@pytest.mark.filterwarnings("error:Training goes on")
@pytest.mark.parametrize("products", ["loops", "numpy", "torch"])
@pytest.mark.parametrize("kind", [Ssvaer, Svaer, Fcnn])
def test_a_stack_trains_as_eager_pytorch_would(kind, products, monkeypatch):
    monkeypatch.setattr(kernels, "has_small_products", lambda: products == "numpy")
    if products != "loops":
        monkeypatch.setattr(dense, "NARROW_WEIGHTS", 0)
    one = member(kind)
    losses, kept = plain_training(one)
    (trained,) = run_fit(ask(one), CPU)
    np.testing.assert_allclose(trained.history["validation/total"], losses, rtol=1e-4)
    torch.testing.assert_close(trained.tensors, kept[np.argmin(losses)], rtol=1e-3, atol=1e-4)


def test_the_best_epoch_is_kept_not_the_last():
    one = member(Fcnn, every=1, schedule=Schedule(30, 1e-2))
    one.validation["y"].neg_()
    (trained,) = run_fit(ask(one), CPU)
    curve = trained.history["validation/total"]
    assert trained.best_epoch == curve.argmin() < 29
    network = one.architecture.build(tensors=trained.tensors).requires_grad_(False)
    again = network.losses({name: rows[None] for name, rows in one.validation.items()})["quality"]
    assert float(again) == pytest.approx(curve.min(), rel=1e-5)


def test_the_rate_follows_torchs_schedulers():
    schedule = Schedule(epochs=300, rate=1e-2, warmup=60, least_rate=1e-4)
    adam = torch.optim.Adam([torch.zeros(1, requires_grad=True)], lr=1e-2)
    rise = torch.optim.lr_scheduler.LinearLR(adam, 0.01, total_iters=60)
    fall = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 240, 1e-4)
    both = torch.optim.lr_scheduler.SequentialLR(adam, [rise, fall], [60])
    for epoch in range(300):
        assert schedule.rate_at(epoch) == pytest.approx(adam.param_groups[0]["lr"])
        adam.step()
        both.step()


def test_skipping_unlabelled_rows_changes_no_step():
    packed = member(Fcnn)
    assert widths(packed)[0] < SCHEDULE.batch_size
    assert_same(*run_fit(ask(packed), CPU), *run_fit(ask(replace(packed, needed=None)), CPU), 1e-4)


def test_an_epoch_shows_every_row_once_in_a_new_order():
    one = member()
    batches = StackedLoader([one], one.untrained(), torch.device("cpu"))
    first, second = (
        torch.cat([batch["x"][0, 0].clone() for batch in batches.epoch(epoch)]) for epoch in (0, 1)
    )
    assert not first.equal(second)
    assert first.sort().values.equal(one.train["x"][0].sort().values)


@pytest.mark.parametrize("kind", [Ssvaer, Svaer, Fcnn])
def test_neighbours_do_not_matter(kind):
    (alone,) = run_fit(ask(member(kind)), CPU)
    beside = run_fit(ask(member(kind, 25, seed=1), member(kind), member(kind, 30)), CPU)
    others = run_fit(ask(member(kind, 22, 1, 5), member(kind), member(kind, 2, 0, 6)), CPU)
    assert_same(alone, beside[1], 1e-4)
    assert_same(beside[1], others[1])
    assert not beside[0].tensors["encoder.0.weight"].equal(alone.tensors["encoder.0.weight"])


@pytest.mark.parametrize("capture", [True, False])
def test_each_members_gradient_is_clipped_on_its_own(capture):
    trainer = Trainer("cpu", capture=capture, gradient_clip_val=0.1)
    curve = run_fit(ask(member(every=2, seed=1), member()), trainer)[1].history["validation/total"]
    np.testing.assert_allclose(curve, plain_training(member(), clip=0.1)[0], rtol=1e-4)
    assert not np.allclose(curve, plain_training(member())[0], rtol=1e-4)


def test_a_callback_sees_real_epochs_and_steps_and_changes_nothing():
    seen = []

    class Watcher(pl.Callback):
        def on_train_epoch_end(self, trainer, module):
            figures = [float(trainer.callback_metrics[key]) for key in ("val_loss", "train/total")]
            seen.append((trainer.current_epoch, trainer.global_step, *figures))

    (watched,) = run_fit(ask(member()), Trainer("cpu", callbacks=[Watcher()]))
    assert_same(watched, *run_fit(ask(member()), CPU))
    curves = (watched.history[f"{split}/total"] for split in ("validation", "train"))
    np.testing.assert_allclose(seen, list(zip(range(5), range(4, 21, 4), *curves, strict=True)))


def test_early_stopping_stops_each_member_and_survives_a_resume(tmp_path):
    worse, better = (member(Fcnn, 1, seed, schedule=Schedule(12, 1e-2)) for seed in (0, 1))
    worse.validation["y"].neg_()
    trainer = Trainer("cpu", 0, callbacks=EarlyStopping("validation/total", patience=4))
    stopped, whole = run_fit(ask(worse, better), trainer)
    assert len(stopped.history["rate"]) == stopped.best_epoch + 5 < 12 == len(whole.history["rate"])

    def stop(name, share):
        if share * 12 > stopped.best_epoch + 3.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(run_fits([Job(ask(worse), tmp_path)], trainer, stop))
    (job,) = run_fits([Job(ask(worse), tmp_path)], trainer)
    assert_same(job.result[0], stopped)


@pytest.mark.parametrize(
    ("keys", "epochs"), [({"max_epochs": 8}, 8), ({"max_steps": 6}, 2), ({"fast_dev_run": True}, 1)]
)
def test_the_trainers_limits_hold(keys, epochs):
    (trained,) = run_fit(ask(member(Fcnn)), Trainer("cpu", **keys))
    assert np.isfinite(trained.history["train/total"]).tolist() == [True] * epochs


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"max_epoch": 3}, "max_epochs"),
        ({"devices": 2}, "one device"),
        ({"gradient_clip_val": "a"}, "gradient_clip_val"),
        ({"gradient_clip_val": -1}, "gradient_clip_val"),
        ({"limit_train_batches": 0}, "no step"),
        ({"callbacks": [EarlyStopping("loss")]}, "val_loss"),
    ],
)
def test_a_key_that_cannot_work_is_refused(keys, words):
    with pytest.raises(SoftSensorError, match=words):
        run_fit(ask(member(Fcnn)), Trainer("cpu", **keys))


def test_a_diverged_member_fails_its_own_job_only():
    broken = member(seed=1, data_seed=1)
    broken.train["x"][0, 0] = torch.nan
    jobs = [Job(ask(broken)), Job(ask(member()))]
    list(run_fits(jobs, CPU))
    assert isinstance(jobs[0].error, SoftSensorError)
    assert "diverged" in str(jobs[0].error)
    assert_same(jobs[1].result[0], run_fit(ask(member(seed=1), member()), CPU)[1])


def interrupt_then_resume(folder, trainer):
    def stop(name, share):
        if share > 0.5:
            raise KeyboardInterrupt

    members = [member(), member(seed=1)]
    with pytest.raises(KeyboardInterrupt):
        list(run_fits([Job(ask(*members), folder)], trainer, stop))
    assert [storage.load(path).epoch for path in folder.iterdir()] == [2, 2]
    shares = []
    (job,) = run_fits([Job(ask(*members), folder)], trainer, lambda _, s: shares.append(s))
    assert len(shares) == 3
    return zip(job.result, run_fit(ask(*members), trainer), strict=True)


@pytest.mark.parametrize("keys", [{}, {"capture": False}, {"gradient_clip_val": 1}])
def test_a_resumed_stack_ends_as_an_unbroken_one(tmp_path, keys):
    for resumed, unbroken in interrupt_then_resume(tmp_path, Trainer("cpu", 0, **keys)):
        assert_same(resumed, unbroken)


def test_changed_data_finds_no_checkpoint(tmp_path):
    list(run_fits([Job(ask(member()), tmp_path)], CPU))
    (job,) = run_fits([Job(ask(member(data_seed=1)), tmp_path)], CPU)
    assert_same(job.result[0], run_fit(ask(member(data_seed=1)), CPU)[0])


def test_fits_of_unlike_length_run_together():
    def twice():
        (first,) = train_members([member(Fcnn)])
        return train_members([replace(member(Fcnn), start=first.tensors)])

    (second,), (first,) = run_fit(partial(fit_together, [twice, ask(member(Fcnn))]), CPU)
    assert second.history["train/total"][0] < first.history["train/total"][0]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_named():
    with pytest.raises(SoftSensorError, match="trainer=cpu"):
        run_fit(ask(member()), Trainer("gpu"))


@needs_gpu
@pytest.mark.parametrize("kind", [Ssvaer, Svaer, Fcnn])
def test_the_gpu_trains_as_the_cpu_does(kind):
    members = [member(kind), member(kind, 25, seed=1)]
    for on_gpu, on_cpu in zip(
        *(run_fit(ask(*members), Trainer(d)) for d in ("gpu", "cpu")), strict=True
    ):
        assert_same(on_gpu, on_cpu, 1e-3)


@needs_gpu
def test_the_gpu_resumes(tmp_path):
    for resumed, unbroken in interrupt_then_resume(tmp_path, Trainer("gpu", 0)):
        assert_same(resumed, unbroken)
