"""Principal axes, from the smaller of a matrix's two Gram matrices."""

import numpy as np


def principal_axes(rows: np.ndarray, most: int) -> np.ndarray:
    """Columns x axes, the strongest first. Axes beyond the rank of `rows` are zero."""
    wide = rows.shape[1] > len(rows)
    squares, vectors = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    squares, vectors = squares[::-1][:most], vectors[:, ::-1][:, :most]
    squares = np.where(squares > 1e-12 * squares[0], squares, np.inf)
    axes = rows.T @ (vectors / np.sqrt(squares)) if wide else vectors * np.isfinite(squares)
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
