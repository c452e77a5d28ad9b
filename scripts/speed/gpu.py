"""A stack's training on a GPU against one core of the same machine, on random data."""

import time

import torch

from softsensor.models.neural.ssvaer import Ssvaer
from softsensor.training.member import Member, Schedule, Trained
from softsensor.training.network import Architecture, Tensors
from softsensor.training.stacks import Trainer, run_fit
from softsensor.training.together import train_members


def rows(count: int) -> Tensors:
    """Of the SRU's shape under the paper's protocol."""
    x, labelled = torch.rand(20, count), (torch.arange(count) % 5 == 0).float()[None]
    pairs = {"x_next": x.roll(-1, 1), "paired": torch.ones(1, count)}
    return {"x": x, "y": x[:1] * labelled, "labelled": labelled} | pairs


def seconds(members: int, epochs: int, accelerator: str) -> float:
    """Members come in fives of seeds, as in the paper's table."""
    network = Architecture.of(Ssvaer, inputs=20, widths=(16, 12, 6))
    schedule = Schedule(epochs, 1e-2, batch_size=200)
    train, validation = rows(6000), rows(2000)

    def fit() -> list[Trained]:
        labels = [{"y": train["y"] + index * 1e-3} for index in range(members)]
        return train_members(
            [
                Member(network, schedule, index % 5, train | labels[index], validation)
                for index in range(members)
            ]
        )

    started = time.perf_counter()
    run_fit(fit, Trainer(accelerator))
    return time.perf_counter() - started


def measure() -> list[tuple[str, str, str]]:
    if not torch.cuda.is_available():
        return [("SSVAER stacks on a GPU", "not run: there is no GPU", "")]
    seconds(1, 1, "gpu")  # imports and CUDA's start
    table = []
    for members in (1, 50, 500):
        on_gpu = seconds(members, 300, "gpu")
        short, long = (seconds(members, epochs, "cpu") for epochs in (1, 7))
        on_cpu = short + (long - short) / 6 * 299
        measured = f"{on_cpu / on_gpu:.1f}x ({on_gpu:.1f} s against {on_cpu:.1f} s)"
        table.append((f"{members} SSVAER fits, {torch.cuda.get_device_name()}", measured, ""))
    return table
