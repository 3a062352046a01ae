"""The manual's examples run, and its links lead somewhere.

A page's Python blocks run in order as one program. Each `# prints: TEXT` comment in them is a line
that the program must print.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import FEW_LANGUAGES, Server

ROOT = Path(__file__).parents[1]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
EXAMPLE_ADDRESS = "http://127.0.0.1:8080"
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def page_name(page):
    return str(page.relative_to(ROOT))


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors_of(page):
    """The anchors that GitHub gives to the page's headings."""
    anchors = set()
    for heading in re.findall(r"^#+ (.+)$", prose_of(page), re.MULTILINE):
        anchor = slug = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in anchors:
            repeats += 1
            anchor = f"{slug}-{repeats}"
        anchors.add(anchor)
    return anchors


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        checks_anchor = anchor and target.suffix == ".md"
        if not target.exists() or (checks_anchor and anchor not in anchors_of(target)):
            broken.append(link)
    return broken


@pytest.fixture(scope="module")
def private_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("manual"), "--private") as server:
        yield server


@pytest.mark.parametrize("page", [ROOT / "README.md", *GUIDES], ids=page_name)
def test_examples_print_what_the_page_says(page, private_server, tmp_path, monkeypatch):
    blocks = CODE_BLOCK.findall(page.read_text())
    program = "\n".join(code for language, code in blocks if language == "python")
    expected = re.findall(r"# prints: (.*)", program)
    assert expected, "the page has no example with a `# prints:` comment"

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("SANDBIN_LANGUAGES", FEW_LANGUAGES)
    finished = subprocess.run(
        [sys.executable, "-c", program.replace(EXAMPLE_ADDRESS, private_server.url)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert finished.returncode == 0, finished.stderr
    assert [line for line in finished.stdout.splitlines() if line] == expected


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_relative_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_missing_file_or_anchor_is_reported(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `first` part\n"
        "[a](#the-first-part) [b](page.md#the-first-part) [c](gone.md) [d](#comment)\n"
        "```sh\n# comment\n```\n"
    )
    assert broken_links(page) == ["gone.md", "#comment"]
