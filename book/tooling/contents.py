"""The table of contents and the introduction's diagram, made from the pages that exist."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from book.tooling import BookError, notebooks


@dataclass(frozen=True)
class Part:
    """An entry of `book/parts.yml`, with the pages found for it."""

    digit: int
    name: str
    title: str
    question: str
    survey: str
    topics: list[str]
    summary: str
    opener: list[str]
    chapters: list[str]

    @property
    def pages(self) -> list[str]:
        """A part with no chapter has no pages at all."""
        return self.opener + self.chapters if self.chapters else []


class Contents:
    """Pages are named as Sphinx names them: by their path from the root, without a suffix."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._plan = yaml.safe_load((root / "book/parts.yml").read_text(encoding="utf-8"))
        chapters = notebooks.chapter_paths(root)
        self.parts = [
            Part(
                **entry,
                opener=[self._name(path) for path in root.glob(f"book/parts/{entry['name']}.md")],
                chapters=[self._name(p) for p in chapters if p.name[0] == str(entry["digit"])],
            )
            for entry in self._plan["parts"]
        ]
        placed = {chapter for part in self.parts for chapter in part.chapters}
        for path in (root / "notebooks").glob("*.ipynb"):
            if self._name(path) not in placed:
                raise BookError(
                    f"{path.name} belongs to no part. Name it like 07_short_topic.ipynb, "
                    "starting with the digit of a part in book/parts.yml."
                )

    def toc(self) -> dict:
        """The content of `_toc.yml`."""
        parts = [
            {"caption": part.title, "chapters": [{"file": page} for page in part.pages]}
            for part in self.parts
            if part.pages
        ]
        reference = [*self._reference(self._root / "book/reference"), {"file": "book/bibliography"}]
        parts.append({"caption": "Reference", "chapters": reference})
        return {"format": "jb-book", "root": "book/intro", "parts": parts}

    def fill(self, text: str, page: str) -> str:
        """Replace the marker comments in a page. Sphinx checks every link that this writes."""
        own = [chapter for part in self.parts if page in part.opener for chapter in part.chapters]
        return (
            text.replace("<!-- taxonomy -->", self._diagram())
            .replace("<!-- parts -->", "\n\n".join(map(_description, self.parts)))
            .replace("<!-- chapters -->", _links(own))
        )

    def _name(self, path: Path) -> str:
        return notebooks.page_name(path, self._root)

    def _reference(self, folder: Path) -> list[dict]:
        """A page for each file. Those in a folder go under the page of the same name."""
        first, last = self._plan["reference"]["first"], self._plan["reference"]["last"]
        rank = {name: index - len(first) for index, name in enumerate([*first, None, *last])}
        paths = [*folder.glob("*.md"), *folder.glob("*.ipynb")]
        entries = []
        for path in sorted(paths, key=lambda path: (rank.get(path.stem, 0), path.stem)):
            sections = self._reference(path.with_suffix(""))
            entries.append(
                {"file": self._name(path)} | ({"sections": sections} if sections else {})
            )
        return entries

    def _diagram(self) -> str:
        columns = [
            _div(
                "column",
                5,
                _div("question", 3, question),
                *(_branch(part) for part in self.parts if part.question == key),
            )
            for key, question in self._plan["questions"].items()
        ]
        root = _div("root", 3, "Uncertainty in medical federated learning")
        return _div("tree", 7, root, _div("columns", 6, *columns))


def _branch(part: Part) -> str:
    role = f"{{doc}}`{part.title} </{part.pages[0]}>`" if part.pages else ""
    link = role or f"{{ref}}`{part.title} <part-{part.name}>`"
    topics = "\n".join(f"- {topic}" for topic in part.topics)
    source = f"Survey section {part.survey}" if part.survey else "Beyond the survey"
    return _div("branch" if part.pages else "branch taxonomy-outline", 4, link, topics, source)


def _description(part: Part) -> str:
    return f"(part-{part.name})=\n**{part.title}.** {part.summary}\n\n{_links(part.chapters)}"


def _links(pages: list[str]) -> str:
    return "\n".join(f"- {{doc}}`/{page}`" for page in pages)


def _div(kind: str, fence: int, *blocks: str) -> str:
    """A MyST container. It needs a longer fence than anything inside it."""
    return "\n\n".join([f"{':' * fence}{{div}} taxonomy-{kind}", *blocks, ":" * fence])
