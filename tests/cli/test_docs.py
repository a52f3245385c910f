"""The manual's commands and examples run, in the order of their page."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = re.compile(r"^```(console|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLES.search(text_of(page))], ids=lambda page: page.name)
def test_examples_run(page, run):
    names = {}
    for language, example in EXAMPLES.findall(text_of(page)):
        if language == "python":
            exec(example, names)
            continue
        for command in re.findall(r"^\$ propense (.*)", example, re.MULTILINE):
            result = run(*shlex.split(command))
            assert result.code == 0, result.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w/.]+\.md)#?([\w-]*)\)", text_of(page)):
        headings = re.findall(r"^#+ (.*)", text_of(page.parent / target), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", name.lower()).replace(" ", "-") for name in headings]
