"""Which lab results a label fraction keeps."""

import numpy as np

from softsensor.errors import SoftSensorError


def kept_labels(places: np.ndarray, label_fraction: float) -> np.ndarray:
    """Numbers 0, k, 2k, ... of them, with k = round(1 / label_fraction)."""
    if not 0 < label_fraction <= 1:
        raise SoftSensorError(f"label_fraction lies in (0, 1], as 0.2 does; not {label_fraction}.")
    return places[:: round(min(1 / label_fraction, len(places) + 1))]
