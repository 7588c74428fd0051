"""The README and the pages of docs/, as their prose and their fenced blocks."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(.*)\n((?s:.*?))^```\n", re.MULTILINE)
LINK = re.compile(r"\]\(([^)\s]+)\)")


@dataclass(frozen=True)
class Block:
    page: Path
    line: int  # Of its opening fence.
    language: str
    needs_gpu: bool  # Its fence says "python gpu".
    code: str
    output: str | None  # The text block that follows it at once.
    last_link: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return FENCE.sub("", read(page))


def blocks(page, *languages):
    text = read(page)
    for fence in FENCE.finditer(text):
        language, _, needs = fence[1].partition(" ")
        if languages and language not in languages:
            continue
        assert needs in ("", "gpu"), f"{page.name}: unknown fence '{fence[1]}'"
        before, following = text[: fence.start()], FENCE.match(text, fence.end() + 1)
        output = following[2] if following and following[1] == "text" else None
        links = [None, *LINK.findall(before)]
        yield Block(
            page, before.count("\n") + 1, language, bool(needs), fence[2], output, links[-1]
        )
