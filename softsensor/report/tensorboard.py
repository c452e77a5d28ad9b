"""A job's TensorBoard events: curves while it trains, and scores and a picture at its end."""

import io
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

WIDTH, HEIGHT, DPI = 720, 240, 80  # of the picture
COLOURS = 32  # a small file is quick to write, as the writer's checksum is plain Python


class JobWriter:
    """Appends to one event file. It holds no thread and no open file, as a stack has many jobs."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self.folder, self.settings = folder, settings
        self.path: Path | None = None  # until there is something to write

    def add_curves(self, label: str, first_step: int, curves: Mapping[str, np.ndarray]) -> None:
        prefix, event = "" if label == "network" else f"{label}/", Event()
        slots = [event.summary.value.add(tag=prefix + name) for name in curves]

        def events() -> Iterator[Event]:
            for event.step, row in enumerate(
                np.column_stack([*curves.values()]).tolist(), first_step
            ):
                for slot, figure in zip(slots, row, strict=True):
                    slot.simple_value = figure
                yield event

        self._append(events())

    def add_results(
        self, metrics: dict[str, Any], predictions: pd.DataFrame, tag: str = "test"
    ) -> None:
        if "targets" in metrics:
            for target, own in metrics["targets"].items():
                lines = predictions[predictions["target"] == target]
                self.add_results(own, lines, f"{tag}/{target}")
            return
        scores = {name: value for name, value in metrics.items() if isinstance(value, float)}
        values = [Summary.Value(tag=f"{tag}/{name}", simple_value=scores[name]) for name in scores]
        image = Summary.Image(height=HEIGHT, width=WIDTH, encoded_image_string=_chart(predictions))
        values.append(Summary.Value(tag=f"{tag}/predictions", image=image))
        self._append([Event(summary=Summary(value=values))])

    def _append(self, events: Iterable[Event]) -> None:
        if self.path is None:
            self.folder.mkdir(parents=True, exist_ok=True)
            for unfinished in self.folder.glob("events.out.tfevents.*"):
                unfinished.unlink()  # a resumed job logs all its epochs again
            self.path = self.folder / f"events.out.tfevents.{time.time():.0f}.softsensor"
            # No job declares the HParams columns, so TensorBoard shows those of all the jobs.
            session = hparams_pb(dict(_flat(self.settings)))
            self._append([Event(file_version="brain.Event:2"), Event(summary=session)])
        with self.path.open("ab") as file:
            writer, now = RecordWriter(file), time.time()
            for event in events:
                event.wall_time = now
                writer.write(event.SerializeToString())


def _flat(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None and not key.startswith("_"):
            name = prefix[:-1] if key == "name" and prefix else prefix + key
            yield name, value if isinstance(value, int | float) else str(value)


def _chart(predictions: pd.DataFrame) -> bytes:
    """A PNG of the prediction, its band and the lab results."""
    measured = predictions["measured"].to_numpy(float)
    canvas, background = _axes(measured.tobytes())
    canvas.restore_region(background)
    axes, rows = canvas.figure.axes[0], np.arange(0, len(measured), 2 * len(measured) // WIDTH + 1)
    shown = predictions.iloc[rows]
    band = axes.fill_between(rows, shown["lower"], shown["upper"], color="C0", alpha=0.25, lw=0)
    for artist in (band, *axes.plot(rows, shown["prediction"], color="C0", lw=1)):
        axes.draw_artist(artist)
        artist.remove()
    file = io.BytesIO()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).quantize(COLOURS)
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


@lru_cache(maxsize=1)
def _axes(results: bytes) -> tuple[FigureCanvasAgg, Any]:
    """The axes and the lab results take most of the drawing, and a stack's jobs share them."""
    canvas = FigureCanvasAgg(Figure(figsize=(WIDTH / DPI, HEIGHT / DPI), dpi=DPI))
    axes = canvas.figure.add_axes((0.09, 0.1, 0.9, 0.8), ymargin=0.2, xmargin=0.01)
    measured = np.frombuffer(results)
    axes.plot(measured, "k.", markersize=2)
    axes.set_title("Held out: prediction (line), interval (band), lab results (dots)", size=10)
    canvas.draw()
    axes.set_autoscale_on(False)
    return canvas, canvas.copy_from_bbox(canvas.figure.bbox)
