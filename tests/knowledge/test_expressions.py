import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from softsensor.data.knowledge.derived import parse_derived, with_derived
from softsensor.errors import SoftSensorError

TAGS = ("a", "b.PV", "T [°C]", "odd]${x}")


def calculated(formulas, row, library=np):
    values = library.asarray([row], dtype=library.float64)
    derived = parse_derived(formulas, TAGS, ["quality"])
    found = with_derived(values, TAGS, derived, library)[0, len(TAGS) :].tolist()
    return dict(zip((tag.name for tag in derived), found, strict=True))


@pytest.mark.parametrize("library", [np, torch])
@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("[a]/[b.PV]", 0.75),
        ("-[a]^2 + 2^3^0 * [A]", -3),
        ("[T [°C]] - 25*LN([b.PV]/1.013)", 80 - 25 * math.log(4 / 1.013)),
        ("[T] + log10([a]) * sqrt([b.PV]) - exp(-[a])", 80 + math.log10(3) * 2 - math.exp(-3)),
        ('max([a], 5, abs(["odd]${x}"])) + min([a], [b.PV])', 10),
        ("[a]/([b.PV]-4)", math.nan),
        ("1/(1/([b.PV]-4))", math.nan),
        ("log([a]-3)", math.nan),
        ("max(sqrt([a]-9), 1)", math.nan),
        ("log(-[a])^0", math.nan),
        ("exp([T]*10)", math.nan),
        ("[T]^([T]^[T])", math.nan),
    ],
)
def test_a_formula_gives_its_value_or_a_missing_reading(formula, expected, library):
    found = calculated({"x": formula}, [3, 4, 80, -7], library)["x"]
    assert found == pytest.approx(expected, nan_ok=True)


def test_a_derived_tag_may_use_one_that_is_given_later():
    assert calculated({"x": "[y]*2", "y": "[a]+1"}, [3, 4, 80, 0]) == {"y": 4, "x": 8}


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        ({"x": "[a].real"}, "not plain arithmetic"),
        ({"x": "[a] if [a] else 1"}, "not plain arithmetic"),
        ({"x": "print([a])"}, "no function 'print'"),
        ({"x": "__import__('os')"}, "outside a tag"),
        ({"x": "a/[b.PV]"}, r"square brackets: \[a\]"),
        ({"x": "[a]*9^9^9^9"}, "power above"),
        ({"x": "[a]**1000"}, "power above"),
        ({"x": "[a]+1/0"}, "infinite or undefined"),
        ({"x": "[a]+" + "9" * 400}, "cannot be read"),
        ({"x": "(" * 900 + "[a]" + ")" * 900}, "cannot be read"),
        ({"x": "-" * 1500 + "[a]"}, "nested|cannot be read"),
        ({"x": "[a]+" * 10**5}, "longer than"),
        ({"x": "[a"}, "not closed"),
        ({"x": "3"}, "names no tag"),
        ({"x": "log([a], 2)"}, "takes one"),
        ({"x": "[c]"}, "Unknown tag 'c'"),
        ({"x": "[quality]*2"}, "uses the target"),
        ({"a": "[b.PV]"}, "a column of that name"),
        ({"x": "[y]", "y": "[x]"}, "circle"),
    ],
)
def test_a_bad_formula_is_refused_with_its_cause(formulas, message):
    with pytest.raises(SoftSensorError, match=message):
        parse_derived(formulas, TAGS, ["quality"])


@given(st.lists(st.sampled_from([*"+-*/^(),.[]_0 9e", "[a]", "log", "max", "lambda"]), max_size=9))
def test_any_text_is_refused_or_gives_a_number(parts):
    try:
        found = calculated({"x": "[a]" + "".join(parts)}, [3, 4, 80, 0])["x"]
    except SoftSensorError:
        return
    assert not math.isinf(found)
