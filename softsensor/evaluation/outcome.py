"""What one job produces, continuous or batch."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from softsensor.storage import Stored


@dataclass(frozen=True, eq=False)
class Outcome:
    predictions: pd.DataFrame  # the columns of predictions.csv
    metrics: dict[str, Any]  # the content of metrics.json, but for fit_seconds
    sensor: Stored  # has learnt from all the data
    split_sensor: Stored | None  # as it stood when the held-out period began
    notes: tuple[str, ...] = ()  # sentences for the terminal and the page
    details: dict[str, Any] = field(default_factory=dict)  # more for the page; storable values
