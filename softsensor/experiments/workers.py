"""Spreads stacks over this machine's cores."""

import gc
import multiprocessing
import os
import queue
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from softsensor.errors import describe
from softsensor.experiments.plan import Errors, StackPlan, may_use_gpu
from softsensor.experiments.tracker import Tracker

_messages: Any = None  # a worker's queue to the main process


def finds_gpu(stacks: list[StackPlan]) -> bool:
    """Whether any of them will train on a GPU here."""
    if any(map(may_use_gpu, stacks)) and shutil.which("nvidia-smi"):  # torch is slow to import
        import torch

        return torch.cuda.is_available()
    return False


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_unwatched(stack: StackPlan, out: Path) -> Errors:
    """For a worker on another machine, whose log gets the failures."""
    from softsensor.experiments.jobs import run_stack

    def finished(folder: str, error: str | None) -> None:
        if error:
            print(f"Failed: {folder}: {error}", file=sys.stderr, flush=True)

    return run_stack(stack, out, finished, lambda name, share: None)


def run_here(stacks: list[StackPlan], out: Path, tracker: Tracker) -> None:
    from softsensor.experiments.jobs import run_stack

    for stack in stacks:
        folders = [job.folder for job in stack.jobs]
        run_stack(stack, out, tracker.finished, partial(tracker.progress, folders))


def run_in_processes(stacks: list[StackPlan], out: Path, tracker: Tracker, workers: int) -> None:
    context = multiprocessing.get_context("spawn")
    messages = context.Queue()
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(workers, context, _start_worker, (messages,))
    try:
        pending = {pool.submit(_work, stack, out): stack for stack in stacks}
        while pending:
            try:
                kind, *content = messages.get(timeout=0.05)
                getattr(tracker, kind)(*content)
            except queue.Empty:
                for future in [future for future in pending if future.done()]:
                    stack, error = pending.pop(future), future.exception()
                    errors = {} if error else future.result()
                    for job in stack.jobs:
                        tracker.finished(
                            job.folder, describe(error) if error else errors[job.folder]
                        )
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()  # every write is atomic
        pool.shutdown(cancel_futures=True)


def _start_worker(messages: Any) -> None:
    global _messages
    _messages = messages
    gc.set_threshold(200_000)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process ends its workers
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker that outlived a killed sweep would write into the folder of its resumption."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(stack: StackPlan, out: Path) -> Errors:
    from softsensor.experiments.jobs import run_stack

    folders = [job.folder for job in stack.jobs]
    sent_at = 0.0

    def progress(name: str, share: float) -> None:
        nonlocal sent_at
        if time.monotonic() - sent_at > 0.5:
            sent_at = time.monotonic()
            _messages.put(("progress", folders, name, share))

    return run_stack(stack, out, lambda *job: _messages.put(("finished", *job)), progress)
