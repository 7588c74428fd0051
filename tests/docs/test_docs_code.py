"""Runs the code in the docs. A text block right after some code is what that code prints."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from pages import PAGES, ROOT, blocks

import rowpool

COMPILERS = {
    "c": [os.environ.get("CC", "cc"), "-std=c11"],
    "cpp": [os.environ.get("CXX", "c++"), "-std=c++17"],
}
NATIVE = [block for page in PAGES for block in blocks(page, *COMPILERS)]
PROGRAMS = [block for block in NATIVE if "int main(" in block.code]
EXCERPTS = [block for block in NATIVE if block not in PROGRAMS]
# CTest builds and runs these.
EXAMPLE_FOLDERS = [ROOT / "examples", ROOT / "tests/package/consumer"]


def python_runs():
    """Each page without its blocks for a GPU, and whole if it has any."""
    no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    for page in PAGES:
        whole = list(blocks(page, "python"))
        plain = [block for block in whole if not block.needs_gpu]
        marks = [pytest.mark.torchrec] if page.stem == "torchrec" else []
        if plain:
            yield pytest.param(plain, id=page.stem, marks=marks)
        if plain != whole:
            yield pytest.param(whole, id=f"{page.stem}-gpu", marks=[*marks, no_gpu])


@pytest.mark.parametrize("in_order", list(python_runs()))
def test_a_pages_python_runs_from_top_to_bottom(in_order, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.manual_seed(0)
    names = {"__name__": "__main__"}
    for block in in_order:
        # The padding gives a traceback the page's own line numbers.
        exec(compile("\n" * block.line + block.code, block.page, "exec"), names)
        printed = capsys.readouterr().out
        assert block.output in (None, printed), f"{block} printed {printed}"
    rowpool.check()


@pytest.mark.parametrize("block", PROGRAMS, ids=str)
def test_a_program_prints_what_the_page_says(block, tmp_path):
    mapped = map(Path, Path("/proc/self/maps").read_text().split())
    library = next(path for path in mapped if path.name.startswith("librowpool.so"))
    source, program = tmp_path / f"main.{block.language}", tmp_path / "main"
    source.write_text(block.code)
    flags = ["-Wall", "-Werror", f"-I{ROOT / 'include'}", f"-Wl,-rpath,{library.parent}"]
    subprocess.run([*COMPILERS[block.language], *flags, source, library, "-o", program], check=True)
    assert subprocess.check_output([program], text=True) == block.output


@pytest.mark.parametrize("block", EXCERPTS, ids=str)
def test_a_fragment_is_from_the_example_that_was_last_linked(block):
    example = (block.page.parent / block.last_link).resolve()
    assert example.parent in EXAMPLE_FOLDERS
    assert " ".join(block.code.split()) in " ".join(example.read_text().split())


def cmake_with(command):
    (block,) = [one for one in blocks(ROOT / "docs/install.md", "cmake") if command in one.code]
    return block.code


def test_the_lines_for_an_installed_library_are_those_that_ctest_builds_with():
    consumer = (ROOT / "tests/package/consumer/CMakeLists.txt").read_text()
    for line in cmake_with("find_package").splitlines():
        assert line in consumer.replace("${program}", "app")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_lines_for_a_subproject_make_a_static_library_for_inference(tmp_path):
    link = "target_link_libraries"
    lines = cmake_with("add_subdirectory").replace(link, f"add_executable(app app.c)\n{link}")
    (tmp_path / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.25)\n{lines}")
    (tmp_path / "app.c").touch()
    (tmp_path / "rowpool").symlink_to(ROOT)
    subprocess.run(["cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja"], check=True)
    rules = (tmp_path / "build/build.ninja").read_text()
    assert "librowpool.a" in rules
    assert "without_training.cu" in rules
    assert "src/cpu/" not in rules


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_code_escapes_under_another_name(page):
    assert {block.language for block in blocks(page)} <= {
        "python",
        *COMPILERS,
        "sh",
        "cmake",
        "text",
    }
