"""Inside the model: the members of a blend, the latent space and the loss terms."""

import numpy as np

from softsensor.errors import SoftSensorError, unknown_name
from softsensor.evaluation import wording
from softsensor.report.html import charts
from softsensor.report.html.blocks import Block, Cell, Chart, Notes, Table
from softsensor.report.html.charts import BLUE, ORANGE, axis, hover, scatter
from softsensor.report.html.thinning import extremes
from softsensor.report.runs.reading import Run

MAPS = {"pca": "Principal component", "tsne": "t-SNE axis"}
_SPLITS = (("train", "Training", BLUE), ("validation", "Validation", ORANGE))
_MOST_CASES, _MOST_EPOCHS = 2000, 400


def model_details(run: Run, latent: str) -> dict[str, list[Block]]:
    if latent not in MAPS:
        raise unknown_name("latent", latent, MAPS)
    return {"Inside the model": [*_shares(run), *_maps(run, latent)], "Loss terms": _losses(run)}


def project(vectors: np.ndarray, method: str) -> np.ndarray:
    """Cases x 2. With one latent axis, the second is zero."""
    centred = np.nan_to_num(vectors - vectors.mean(axis=0), posinf=0, neginf=0).astype(float)
    left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    components = np.column_stack([left * sizes, np.zeros(len(left))])
    if method == "pca" or not sizes.any():
        return components[:, :2]
    from sklearn.manifold import TSNE

    tsne = TSNE(perplexity=min(30, (len(vectors) - 1) / 3), random_state=0)
    return tsne.fit_transform(components / sizes[0])


def _shares(run: Run) -> list[Block]:
    shares = run.details.values["shares"]
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    rows = [[name, Cell(wording.percent(share), bar=share)] for name, share in ranked]
    return [Table("What the blend relies on", "", ["Member", "Share"], rows)] if rows else []


def _maps(run: Run, method: str) -> list[Block]:
    latent = run.details.values.get("latent")
    if not latent or not latent["vectors"].size:
        if method != "pca":
            raise SoftSensorError(
                f"This run's model has no latent space. Leave latent={method} out."
            )
        return []
    cases = slice(None, None, -(-len(latent["vectors"]) // _MOST_CASES))
    x, y = project(latent["vectors"][cases], method).T
    names = {"text": charts.texts(latent["batches"][cases])} if run.is_batch else {}
    point, source = ("a batch", "lab result") if run.is_batch else ("a moment", "prediction")
    maps: list[Block] = []
    for key, scale, caption in (
        ("quality", "Viridis", f"Each point is {point} as the model sees it, with its {source}."),
        ("spread", "Cividis", "The model's standard deviation. Yellow is where it is least sure."),
    ):
        values = latent[key][cases]
        bar = {"thickness": 10, "outlinewidth": 0, "title": {"text": charts.text(run.target.unit)}}
        marker = {"color": charts.array(values), "colorscale": scale, "colorbar": bar}
        label = hover(*["%{text}"] * run.is_batch, f"%{{marker.color:{charts.digits(values)}}}")
        size = 9 if len(x) < 300 else 4
        trace = scatter("", x, y, "markers", marker=marker | {"size": size}, **names, **label)
        first, second = (axis(f"{MAPS[method]} {number}") for number in (1, 2))
        title = f"Latent space, by {run.target.name if key == 'quality' else 'spread'}"
        maps.append(
            Chart(title, caption, charts.figure([trace], xaxis=first, yaxis=second), "half")
        )
    return maps


def _losses(run: Run) -> list[Block]:
    blocks: list[Block] = []
    for network, history in run.details.histories.items():
        terms = [key.removeprefix("train/") for key in history if key.startswith("train/")]
        for term in terms[:1] if len(terms) == 2 else terms:  # a lone term is the total
            blocks.append(_loss(history, term, f"{network}: {term.replace('_', ' ')}"))
    note = (
        "Means over an ensemble's members and folds. Where a network has a validation loss, it "
        "keeps the weights of its best epoch, so a later rise does no harm."
    )
    return [Notes("", note, []), *blocks] if blocks else []


def _loss(history: dict[str, np.ndarray], term: str, title: str) -> Chart:
    traces, curves = [], []
    for split, name, colour in _SPLITS:
        if (losses := history.get(f"{split}/{term}")) is not None:
            epochs = extremes([losses, -losses], _MOST_EPOCHS)
            style = {"line": {"color": colour, "width": 1.5}} | hover("Epoch %{x}", "%{y:.4~g}")
            traces.append(scatter(name, epochs + 1, losses[epochs], "lines", **style))
            curves.append(losses[np.isfinite(losses)])
    y: charts.Json = {"nticks": 5}
    if all(map(len, curves)):
        # An overfitted network's validation loss can soar, which would flatten all the rest.
        low, high = min(map(np.min, curves)), max(curves[0].max(), curves[-1].min())
        room = float(high - low)
        y["autorangeoptions"] = (
            {"clipmin": float(low) - room / 20, "clipmax": float(high) + room / 2} if room else {}
        )
    figure = charts.figure(traces, 190, xaxis=axis("Epoch"), yaxis=y, showlegend=True)
    return Chart(title, "", figure, "third")
