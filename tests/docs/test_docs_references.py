"""What the docs point to exists: pages, headings, files, names, make targets and the chart."""

import argparse
import json
import pkgutil
import re

import pytest
from pages import LINK, PAGES, ROOT, blocks, prose, read

from rowpool import bench
from rowpool.bench import chart

SOURCES = ["CMakeLists.txt", "Makefile", "cmake", "include", "python", "scripts", "src", "tests"]
C_NAME = re.compile(r"\b(?:rowpool|ROWPOOL)_\w*[^\W_]\b")

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def code(page):
    """The page's commands, and whatever its prose has in backticks."""
    commands = [line for block in blocks(page, "sh") for line in block.code.splitlines()]
    return [line.partition("#")[0] for line in commands] + re.findall(r"`([^`]+)`", prose(page))


@pytest.fixture(scope="module")
def c_names():
    paths = [path for name in SOURCES for path in [ROOT / name, *(ROOT / name).rglob("*")]]
    files = [path for path in paths if path.is_file() and path.suffix != ".pyc"]
    return {name for file in files for name in C_NAME.findall(file.read_text(errors="replace"))}


@every_page
def test_links_lead_somewhere(page):
    for link in LINK.findall(prose(page)):
        if not link.startswith("https://"):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in LINK.findall(prose(PAGES[0]))}
    assert set(PAGES[1:]) - linked == set()


@every_page
def test_c_names_and_build_options_exist(page, c_names):
    assert set(C_NAME.findall(read(page))) - c_names == set()


@every_page
def test_python_names_exist(page):
    for span in code(page):
        name = re.match(r"rowpool(\.\w+)+", span)
        if name and not re.search(r"\.(h|hpp|so|pc|torchrec)\b", name[0]):
            assert pkgutil.resolve_name(name[0]) is not None


@every_page
def test_make_targets_and_files_exist(page):
    text = "\n".join(code(page))
    rules = re.findall(r"^([a-z][\w -]*):(?!=)", read(ROOT / "Makefile"), re.MULTILINE)
    targets = re.findall(r"^make ([a-z][\w-]*)", text, re.MULTILINE)
    assert set(targets) - set(" ".join(rules).split()) == set()
    folders = "bindings|cmake|docs|examples|include|python|requirements|scripts|src|tests"
    paths = re.findall(rf"(?<![\w/])(?:{folders})/[\w./*-]+", text)
    # docs/porting.md has the reader write acme's.
    assert [path for path in paths if "acme" not in path and not any(ROOT.glob(path))] == []


@pytest.mark.parametrize(("name", "command"), [("bench", bench), ("chart", chart)])
def test_the_benchmarks_commands_are_accepted(name, command, monkeypatch):
    monkeypatch.chdir(ROOT)
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    spans = "\n".join(span for page in PAGES for span in code(page))
    lines = re.findall(rf"^python -m rowpool {name} (.+)", spans, re.MULTILINE)
    assert lines
    for line in lines:
        parser.parse_args(line.split())


def test_the_chart_is_what_the_benchmark_draws_from_its_results():
    report = json.loads(read(ROOT / "docs/h100.json"))
    assert set(report["divisors"].values()) == {1}
    assert chart.draw(report) == read(ROOT / "docs/h100.svg")
