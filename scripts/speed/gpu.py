"""500 SSVAER fits on a GPU through the command, in wall seconds with its start-up."""

import tempfile

import torch

from scripts.measure import EVERY_FRACTION, timed

WHAT = "500 SSVAER fits on SRU"
SWEEP = ("-m", "dataset=sru", "model=ssvaer", "protocol=paper", EVERY_FRACTION, "seed=range(50)")


def measure() -> list[tuple[str, str, str]]:
    if not torch.cuda.is_available():
        return [(WHAT, "not run: there is no GPU", "30 s")]
    with tempfile.TemporaryDirectory() as out:
        seconds, memory = timed("-m", "softsensor", "train", *SWEEP, "trainer=gpu", f"out={out}")
    return [
        (f"{WHAT}, {torch.cuda.get_device_name()}", f"{seconds:.1f} s", "30 s"),
        ("Peak memory on the host", f"{memory:.2f} GB", ""),
    ]
