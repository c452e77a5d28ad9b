from functools import partial

import numpy as np
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.backend_context import Context

from softsensor.report.tensorboard import JobWriter
from softsensor.training import loop
from softsensor.training.stacks import Job, run_fits
from softsensor.training.together import train_members
from tests.training.test_stacks import CPU, member


def test_each_job_of_a_stack_gets_its_curves_while_it_trains(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "LOG_SECONDS", 0)
    folders, lengths = [tmp_path / "0", tmp_path / "1"], []

    def curve(folder):
        return EventAccumulator(str(folder)).Reload().Scalars("validation/total")

    def look(name, share):
        lengths.append(len(curve(folders[1])) if folders[1].exists() else 0)

    jobs = [
        Job(partial(train_members, [member(seed=seed)]), log=JobWriter(folder, {"a": 1}).add_curves)
        for seed, folder in enumerate(folders)
    ]
    for job, folder in zip(run_fits(jobs, CPU, look), folders, strict=True):
        expected = job.result[0].history["validation/total"]
        assert [(each.step, each.value) for each in curve(folder)] == list(enumerate(expected))
    assert lengths == [0, 1, 2, 3, 4]


def test_a_mixed_sweep_keeps_every_jobs_hparams_columns(tmp_path):
    for name, model in {"ridge": {"knots": 4}, "lstm": {"network": {"hidden": 8}}}.items():
        writer = JobWriter(tmp_path / name, {"model": model | {"name": name}})
        writer.add_curves("network", 0, {"test/rmse": np.ones(1)})
    runs = EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload()
    context = Context(TBContext(data_provider=MultiplexerDataProvider(runs, str(tmp_path))))
    request = RequestContext(), ""
    experiment = context.experiment_from_metadata(
        *request,
        True,
        context.hparams_metadata(*request),
        context.hparams_from_data_provider(*request, limit=None),
    )
    columns = {column.name for column in experiment.hparam_infos}
    assert columns == {"model", "model.knots", "model.network.hidden"}
    assert [metric.name.tag for metric in experiment.metric_infos] == ["test/rmse"]
