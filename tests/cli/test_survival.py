"""Sweeps in real processes: stopped, killed, on Ray and under Hydra's submitit launcher."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from softsensor import storage
from softsensor.experiments.plan import StackPlan, plan_jobs, uses_gpu
from softsensor.experiments.request import Request

SWEEP = (
    "train -m dataset.rows=800 dataset.lab_every=8 model=fcnn members=2 protocol=frozen "
    "trainer=cpu seed=0,1"
)


def predictions(out):
    results = pd.read_csv(out / "results.csv")
    assert set(results["status"]) == {"ok"}
    return {run: (out / run / "predictions.csv").read_text() for run in results["run"]}


def finish(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output


def test_a_sweep_resumes_after_each_kind_of_stop(softsensor, start, wait_for, tmp_path):
    sweep = f"{SWEEP} model.epochs=250 model.batch_size=20 model.most_steps=null"
    words = [*sweep.split(), "trainer.checkpoint_seconds=0.02", "out=stopped"]

    def epochs():
        return sum(storage.load(p).epoch for p in tmp_path.glob("stopped/*/checkpoints/net*"))

    for stop, workers in ((signal.SIGKILL, 2), (signal.SIGTERM, 1), (signal.SIGINT, 1)):
        before, process = epochs(), start(*words, f"workers={workers}")
        wait_for(lambda before=before: epochs() > before, process)
        process.send_signal(stop)
        output, _ = process.communicate(timeout=60)  # returns once the workers have gone too
        assert process.returncode != 0
        assert "Traceback" not in output
    assert not list(tmp_path.glob("stopped/*/metrics.json"))

    assert softsensor(f"{sweep} workers=1 out=stopped").status == 0
    assert softsensor(f"{sweep} workers=1 out=unbroken").status == 0
    assert predictions(tmp_path / "stopped") == predictions(tmp_path / "unbroken")


def test_workers_give_what_one_process_gives(softsensor, tmp_path):
    sweep = "train -m dataset.rows=800 model=ridge,pls label_fraction=0.5,1"
    assert softsensor(f"{sweep} workers=2 out=two").status == 0
    assert softsensor(f"{sweep} workers=1 out=one").status == 0
    assert predictions(tmp_path / "two") == predictions(tmp_path / "one")


def test_submitit_runs_the_stacks(softsensor, start, tmp_path):
    pytest.importorskip("submitit")
    sweep = "train -m dataset.rows=800 model=ridge label_fraction=0.5,1"
    finish(start(*sweep.split(), "hydra/launcher=submitit_local", "out=launched"))
    softsensor(f"{sweep} workers=1 out=here")
    assert predictions(tmp_path / "launched") == predictions(tmp_path / "here")


# A model that says which process runs it, and hangs there the first time.
HANGING = """
import os, time
from dataclasses import dataclass
from pathlib import Path
from softsensor.models.linear.ridge import Ridge

@dataclass(frozen=True)
class Hanging:
    def fit(self, task):
        mark = Path(__file__).with_name(f"started{task.seed}")
        if not mark.exists():
            mark.write_text(str(os.getpid()))
            for _ in range(3000):
                if mark.with_name("go on").exists():
                    break
                time.sleep(0.1)
        return Ridge().fit(task)
"""
# A head with no cores, and a worker node that is killed and replaced on a word from the test.
CLUSTER = """
import inspect, sys
from ray._private.node import Node
from ray.cluster_utils import Cluster
# Ray's API server asks the clouds' metadata addresses where it runs, even with reporting off.
Node.start_api_server = lambda *args, **kwargs: None
small = {"node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small})
worker = cluster.add_node(num_cpus=1, **small)
if port := int(sys.argv[1]):  # the door for ray://, which a head normally opens by itself
    from ray.util.client.server.server import serve
    takes_port = "port" in inspect.signature(serve).parameters  # older releases take one address
    server = serve("127.0.0.1", port) if takes_port else serve(f"127.0.0.1:{port}")
print(f"ray://127.0.0.1:{port}" if port else cluster.address, flush=True)
for line in sys.stdin:
    cluster.remove_node(worker, allow_graceful=False)
    worker = cluster.add_node(num_cpus=1, **small)
cluster.shutdown()
"""


@pytest.fixture
def hanging(tmp_path):
    """The environment in which model=hanging is found."""
    (tmp_path / "hanging.py").write_text(HANGING)
    (tmp_path / "conf/model").mkdir(parents=True)
    (tmp_path / "conf/model/hanging.yaml").write_text("name: hanging\n_target_: hanging.Hanging")
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(storage.__file__).parents[2])])}


def test_a_killed_launched_job_leaves_the_others_running(
    softsensor, start, wait_for, tmp_path, hanging
):
    pytest.importorskip("submitit")
    sweep = "train -m dataset.rows=800 --config-dir=conf model=hanging seed=0,1 workers=2 out=out"
    process = start(*sweep.split(), "hydra/launcher=submitit_local", **hanging)
    wait_for(lambda: len(list(tmp_path.glob("started*"))) == 2, process)
    os.kill(int((tmp_path / "started0").read_text()), signal.SIGKILL)
    while "Failed" not in (line := process.stdout.readline()):
        assert line
    assert "Another run" in softsensor(sweep).err
    process.kill()
    process.wait()
    assert "still writing" in softsensor(sweep).err
    (tmp_path / "go on").touch()
    (metrics,) = wait_for(lambda: list(tmp_path.glob("out/*/metrics.json")))
    assert "-s1-" in metrics.parent.name


def test_only_networks_ask_ray_for_a_gpu():
    def asked(*overrides, gpus):
        (job,) = plan_jobs(Request(overrides=list(overrides)))
        return uses_gpu(StackPlan(None, [job]), 2 * gpus)

    assert asked("model=fcnn", gpus=True) == asked("model=ae_hnn", gpus=True) == 1
    assert asked("model=fcnn", "trainer=gpu", gpus=False) == 1  # it waits for one to join
    assert asked("model=fcnn", gpus=False) == asked("model=fcnn", "trainer=cpu", gpus=True) == 0
    assert asked("model=ridge", "trainer=gpu", gpus=True) == asked("model=mpls_gp", gpus=True) == 0


@pytest.mark.parametrize("from_outside", [False, True])
def test_a_sweep_on_ray_outlives_its_worker(
    softsensor, start, wait_for, tmp_path, hanging, from_outside
):
    pytest.importorskip("ray")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1] * from_outside
    environment = hanging | {
        "HOME": str(tmp_path),  # Ray keeps a token there
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray then keeps to loopback
        "RAY_health_check_period_ms": "500",
        "RAY_health_check_initial_delay_ms": "0",
    }
    sweep = "train -m dataset.rows=800 label_fraction=0.5,1"
    with subprocess.Popen(
        [sys.executable, "-c", CLUSTER, str(port)],
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.removeprefix("ray://").startswith("127.0.0.1:")
        words = [*sweep.split(), "--config-dir=conf", "model=hanging", f"cluster={address}"]
        process = start(*words, "out=ray", **environment)
        wait_for((tmp_path / "started0").exists, process)
        print("kill", file=cluster.stdin, flush=True)
        finish(process)
    softsensor(f"{sweep} model=ridge workers=1 out=here")
    assert [*predictions(tmp_path / "ray").values()] == [*predictions(tmp_path / "here").values()]
