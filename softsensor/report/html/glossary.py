"""The terms that a page explains, under the first block of each section that uses them."""

import re
from collections.abc import Iterable

TERMS = {
    "protocol live": "each held-out lab result reached the sensor after its delay, as in a plant",
    "protocol frozen": "no held-out lab result reached the sensor",
    "protocol paper": "the fixed inputs of the published tables, with no lab feedback",
    "model auto": "a blend of several models, weighted by their errors on unseen results",
    "held out": "kept from training, and used only to score the sensor",
    "RMSE": "root mean square error, the typical size of an error in the quality's units",
    "MAPE": "mean absolute percentage error, the average error as a share of the lab result",
    "CP": "coverage probability, the share of results within three of the model's own standard "
    "deviations",
    "CRPS": "continuous ranked probability score, an error that also counts a wrong spread",
    "R²": "1 for a perfect sensor, and 0 for one that is no better than the results' own mean",
    "VIP": "variable importance in projection, how much an input adds to a PLS model",
    "PLS": "partial least squares, a linear model on a few combinations of the inputs",
    "ridge": "a linear regression that keeps its coefficients small",
    "dynamic_gp": "a Gaussian process that learns each tag's response over time",
    "screening": "the choice of the sensors and times that tell of the quality",
    "skill": "1 minus the squared error as a share of a constant's",
    "aligned batch": "a batch stretched in time, phase by phase, to match the others",
    "latent space": "the few numbers into which the model compresses the readings",
    "t-SNE": "a map that keeps like cases close together; its axes have no meaning",
    "epoch": "one pass of training over the data",
    "seed": "the start of the random numbers, which makes a run repeatable",
    "label fraction": "the share of the lab results that the sensor gets",
    "σ": "one standard deviation between the batches",
}


def explained(texts: Iterable[str], done: set[str]) -> list[tuple[str, str]]:
    """The terms in these texts that are not `done`, with their meanings. They join `done`."""
    text = "\n".join(texts)
    terms = [term for term in TERMS if term not in done and re.search(_pattern(term), text)]
    done.update(terms)
    return [(term.removeprefix("protocol ").removeprefix("model "), TERMS[term]) for term in terms]


def _pattern(term: str) -> str:
    """A word may start a sentence or be plural, and a protocol may stand in a list."""
    if term.startswith(("protocol ", "model ")):
        return r"\b{} (\w+, )*{}\b".format(*term.split())
    return rf"(?<![A-Za-z_])[{term[0]}{term[0].upper()}]{term[1:]}s?(?![A-Za-z_])"
