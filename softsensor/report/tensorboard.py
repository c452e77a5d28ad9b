"""A job's TensorBoard events, written in one go.

`SummaryWriter` with Matplotlib takes about as long for a job as its training in a stack does.
"""

import io
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard.summary import hparams

from softsensor.storage import write_atomically

WIDTH, HEIGHT, MARGIN = 900, 320, 60
_WHITE, _BAND, _LINE, _INK = range(4)
_PALETTE = [255, 255, 255, 198, 219, 239, 33, 102, 172, 40, 40, 40]
_FONT = ImageFont.load_default_imagefont()


def write_events(
    folder: Path,
    settings: dict[str, Any],
    metrics: dict[str, Any],
    histories: dict[str, dict[str, np.ndarray]],
    predictions: pd.DataFrame,
) -> None:
    now = time.time()
    final = {f"test/{name}": value for name, value in metrics.items() if isinstance(value, float)}
    picture = Summary.Image(height=HEIGHT, width=WIDTH, encoded_image_string=_figure(predictions))
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in final.items()]
    summaries = [
        *hparams(dict(_flat(settings)), final),
        Summary(value=[*values, Summary.Value(tag="test/predictions", image=picture)]),
    ]
    records = [Event(wall_time=now, file_version="brain.Event:2").SerializeToString()]
    records += [Event(wall_time=now, summary=each).SerializeToString() for each in summaries]
    for network, history in histories.items():
        event = Event(wall_time=now)
        prefix = "" if network == "network" else f"{network}/"
        slots = [event.summary.value.add(tag=prefix + name) for name in history]
        for event.step, figures in enumerate(np.column_stack(list(history.values())).tolist()):
            for slot, figure in zip(slots, figures, strict=True):
                slot.simple_value = figure
            records.append(event.SerializeToString())
    write_atomically(folder / "events.out.tfevents.0.softsensor", b"".join(map(_frame, records)))


def _frame(record: bytes) -> bytes:
    """The TFRecord framing: the length and the content, each with its masked CRC-32C."""

    def checked(data: bytes) -> bytes:
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    return checked(struct.pack("<Q", len(record))) + checked(record)


def _flat(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None and key != "_target_":
            name = prefix[:-1] if key == "name" and prefix else prefix + key
            yield name, value if isinstance(value, int | float) else str(value)


def _figure(predictions: pd.DataFrame) -> bytes:
    """A PNG of the prediction, its band and the lab results."""
    columns = predictions[["measured", "prediction", "lower", "upper"]].to_numpy(float)
    image = Image.new("P", (WIDTH, HEIGHT), _WHITE)
    image.putpalette(_PALETTE)
    draw = ImageDraw.Draw(image)
    low, high = np.nanmin(columns[:, :2]), np.nanmax(columns[:, :2])
    pad = 0.15 * (high - low or abs(high) or 1)
    low, high = low - pad, high + pad
    x = np.linspace(MARGIN, WIDTH - 10, len(columns))
    y = np.clip((high - columns) / (high - low), 0, 1) * (HEIGHT - 40) + 30

    def points(column: int) -> list[list[float]]:
        shown = np.column_stack([x, y[:, column]])[np.isfinite(y[:, column])]
        return shown[:: len(shown) // WIDTH + 1].tolist()

    if len(points(2)) > 1:
        draw.polygon(points(2) + points(3)[::-1], _BAND)
    draw.line(points(1), _LINE)
    for left, top in points(0):
        draw.rectangle((left - 1, top - 1, left, top), _INK)
    draw.text((MARGIN, 8), "Held out: prediction (line), band, lab results (dots)", _INK, _FONT)
    draw.text((4, 26), f"{high:.4g}", _INK, _FONT)
    draw.text((4, HEIGHT - 18), f"{low:.4g}", _INK, _FONT)
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()
