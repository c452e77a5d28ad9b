"""The links resolve, and the reference has all that the code has."""

import dataclasses
import re
from pathlib import Path
from typing import get_args

import pytest
import yaml
from markdown_it import MarkdownIt

import softsensor
from scripts import api_reference
from softsensor.cli.main import HELP
from softsensor.data.options import DataOptions
from softsensor.deploy.live.engines.base import STATUSES
from softsensor.deploy.live.settings import OUTPUTS, SENSOR_KEYS, SERVICE_KEYS
from softsensor.sensor.feedback.corrector import Receipt
from softsensor.sensor.predictions import Status

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *DOCS.rglob("*.md")]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    """Each relative link or image, as a file and an anchor."""
    parts = (part for token in tokens(page) for part in token.children or ())
    for address in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        if "://" not in address:
            file, _, anchor = address.partition("#")
            yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    found = tokens(page)
    headings = [found[at + 1].content for at, one in enumerate(found) if one.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def named_in(page):
    """Every name that stands in code type on a page of the reference, whole and in its parts."""
    spans = re.findall(r"`([^`\n]+)`", (DOCS / "reference" / page).read_text(encoding="utf-8"))
    return {
        name for span in spans for word in (r"[\w.]+", r"\w+") for name in re.findall(word, span)
    }


def keys_of(node):
    """The settings in a YAML file, at any depth."""
    for key, value in node.items():
        if key not in ("defaults", "name") and not key.startswith("_"):
            yield from keys_of(value) if isinstance(value, dict) else [key]


def test_every_link_and_anchor_resolves():
    known = {page: anchors(page) for page in PAGES}
    broken = [
        (page.relative_to(ROOT), file.name, anchor)
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in known[file])
    ]
    assert not broken, "\n".join(map(str, broken))


def test_the_index_links_every_page():
    linked = {file for file, _ in links(DOCS / "README.md")}
    assert set(DOCS.rglob("*.md")) - linked == {DOCS / "README.md"}


def test_the_pages_that_the_code_cites_exist():
    files = [*ROOT.glob("softsensor/**/*.py"), *HELP.iterdir(), *ROOT.glob("scripts/**/*.py")]
    cited = re.findall(r"docs/[\w/-]+\.md", "".join(file.read_text("utf-8") for file in files))
    assert cited and all((ROOT / page).exists() for page in cited)


def test_the_api_reference_is_up_to_date():
    written = api_reference.PAGE.read_text(encoding="utf-8")
    assert written == api_reference.page(), "Run: python -m scripts.api_reference"
    assert set(softsensor.__all__) <= named_in("python.md")


@pytest.mark.parametrize("help_text", sorted(HELP.glob("*.txt")), ids=lambda path: path.stem)
def test_the_reference_has_every_key_that_a_command_lists(help_text):
    listed = re.findall(r"^  ([a-z][\w.]*)(?:,| {2}|$)", help_text.read_text("utf-8"), re.MULTILINE)
    page = "live.md" if help_text.stem == "run" else "commands.md"
    assert {key.split(".")[0] for key in listed} <= named_in(page)
    assert help_text.stem in named_in("commands.md")


def test_the_reference_has_every_key_of_the_data_and_the_service():
    assert {key.name for key in dataclasses.fields(DataOptions)} <= named_in("data-keys.md")
    keys = {key.removeprefix("opcua.output.") for key in (*SERVICE_KEYS, *SENSOR_KEYS, *OUTPUTS)}
    assert keys <= named_in("live.md")


@pytest.mark.parametrize(
    ("group", "page"),
    [
        ("model", "model-keys.md"),
        ("dataset", "datasets.md"),
        ("batch", "commands.md"),
    ],
)
def test_the_reference_has_every_setting_of_the_configs(group, page):
    files, named = list((ROOT / "conf" / group).rglob("*.yaml")), named_in(page)
    configs = [yaml.safe_load(file.read_text("utf-8")) for file in files]
    assert {key for config in configs for key in keys_of(config)} <= named
    assert {config["name"] for config in configs if "name" in config} <= named


def test_the_reference_has_every_status_with_its_code_and_every_receipt():
    text = (DOCS / "reference/statuses.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \|.*\| (\d+) \|", text, re.MULTILINE)
    assert rows == [(status, str(code)) for code, status in enumerate(STATUSES)]
    assert {*Status.__members__, *get_args(Receipt)} <= named_in("statuses.md")
