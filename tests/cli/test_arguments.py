import pytest
from hypothesis import given
from hypothesis import strategies as st

from softsensor.cli.arguments import parse

KEYS = {"target": False, "process": True}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["target=a,b"], ["a,b"]),
        (["target=[kg]"], ["[kg]"]),
        (["target='a b'"], ["a b"]),
        (["-m", "target=a,101.10"], ["a", "101.10"]),
        (["-m", "target='a,b',% (c)"], ["a,b", "% (c)"]),
        (["process=a,b.csv"], [("a,b.csv",)]),
        (["process=[a.csv, 'b,c.csv']"], [("a.csv", "b,c.csv")]),
        (["process=[a,b],c", "-m"], [("a", "b"), ("c",)]),
    ],
)
def test_commas_quotes_and_lists(words, expected):
    assert list(parse(words, KEYS).texts.values()) == [expected]


@given(st.text(min_size=1).filter(lambda text: text[0] not in "'\"" and text != "null"))
def test_any_text_is_kept_as_typed(text):
    arguments = parse([f"target={text}", "seed=1"], KEYS)
    assert (arguments.texts, arguments.overrides) == ({"target": [text]}, ["seed=1"])
