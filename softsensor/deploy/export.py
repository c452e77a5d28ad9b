"""Writes a sensor as one ONNX file, and checks that file against onnxruntime."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from softsensor.errors import SoftSensorError, printable, require_extra
from softsensor.sensor.saved import AnySensor
from softsensor.storage import write_atomically

OPSET = 18
OUTPUTS = ("prediction", "std")
TOLERANCE = 0.01  # of the prediction's std, on top of the rounding of float32

Arrays = dict[str, np.ndarray]
Snapshot = Callable[..., tuple[Tensor, Tensor]]


class _RealBounds(TorchFunctionMode):
    """torch.onnx fails on a clamp between a whole number and a real one, such as (0, 0.5)."""

    def __torch_function__(self, call: Any, types: Any, given: Any = (), named: Any = None) -> Any:
        named = named or {}
        if getattr(call, "__name__", "") in ("clamp", "clip") and given[0].is_floating_point():
            given = [float(each) if isinstance(each, int) else each for each in given]
            named = {k: float(each) if isinstance(each, int) else each for k, each in named.items()}
        return call(*given, **named)


class _Graph(torch.nn.Module):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.snapshot = snapshot

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        with _RealBounds():
            return self.snapshot(*inputs)


def export(sensor: AnySensor, path: Path) -> float:
    """Returns the largest difference from onnxruntime, as a share of the prediction's std."""
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    snapshot, cases = sensor.snapshot(), sensor.export_inputs()
    model = _translate(snapshot, cases)
    for key, value in _metadata(sensor).items():
        model.metadata_props.add(key=key, value=value)
    content = model.SerializeToString()
    difference = _check(content, snapshot, cases)
    write_atomically(path, content)
    return difference


def _translate(snapshot: Snapshot, cases: Arrays) -> Any:
    inputs = tuple(torch.from_numpy(values) for values in cases.values())
    count = torch.export.Dim("cases")
    try:
        with _quiet():
            program = torch.onnx.export(
                _Graph(snapshot).eval(),
                inputs,
                input_names=list(cases),
                output_names=OUTPUTS,
                dynamic_shapes=(tuple({0: count} for _ in inputs),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise SoftSensorError(
            f"This model cannot be exported: {reason} A predictor must be tensor operations."
        ) from error
    model = program.model_proto  # type: ignore[union-attr]
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del part.metadata_props[:]  # stack traces, with the paths of this machine
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter logs and warns about its own internals."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)


def _check(content: bytes, snapshot: Snapshot, cases: Arrays) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with torch.inference_mode():
        expected = torch.stack(snapshot(*map(torch.from_numpy, cases.values()))).double().numpy()
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        parts = [  # of other sizes than the one that was traced
            session.run(OUTPUTS, {name: values[part] for name, values in cases.items()})
            for part in (slice(1), slice(1, None))
        ]
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise SoftSensorError(f"onnxruntime cannot run this model: {error}") from error
    unit = expected[1] + 1e-6 / TOLERANCE * np.abs(expected[0]) + 1e-30
    difference = float(np.max(np.abs(np.concatenate(parts, axis=1) - expected) / unit))
    if not difference <= TOLERANCE:
        raise SoftSensorError(
            f"onnxruntime differs from the sensor by {difference:.2g} of its std, so no file was "
            "written. Use softsensor predict or run, or export another model."
        )
    return difference


def _metadata(sensor: AnySensor) -> dict[str, str]:
    """Text stands as it is, and any other value as JSON."""
    values = {"target": sensor.target.name, "target_unit": sensor.target.unit, "tags": sensor.tags}
    values["units"] = [sensor.units.get(tag, "") for tag in sensor.tags]
    cleaned = {key: _clean(value) for key, value in (values | sensor.export_metadata()).items()}
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in cleaned.items()
    }


def _clean(value: Any) -> Any:
    """A sensor from an older release may have control characters in its names."""
    if isinstance(value, list | tuple):
        return [_clean(item) for item in value]
    return printable(value) if isinstance(value, str) else value
