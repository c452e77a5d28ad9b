import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

import pytest

from softsensor.cli.main import run


@dataclass
class Answer:
    status: int
    out: str
    err: str


@pytest.fixture
def softsensor(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(line, *more):
        status = run([*line.split(), *more])
        return Answer(status, *capsys.readouterr())

    return call


@pytest.fixture
def start(tmp_path):
    """Starts a command in a process of its own, which ends with the test."""
    started = []

    def call(*words, **environment):
        process = subprocess.Popen(
            [sys.executable, "-m", "softsensor", *words],
            cwd=tmp_path,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # A test run in the background would hand down a deafness to Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        return process

    yield call
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def wait_for():
    def call(condition, process=None):
        deadline = time.monotonic() + 180
        while not (found := condition()):
            assert time.monotonic() < deadline
            assert process is None or process.poll() is None, process.communicate()[0]
            time.sleep(0.01)
        return found

    return call
