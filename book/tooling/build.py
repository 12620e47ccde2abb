"""The whole build: execute what has changed, report its cost, and render."""

import ast
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean

import nbformat
from nbformat import NotebookNode

from book.tooling import BookError, notebooks, rendering, rules
from book.tooling.cache import Cache
from book.tooling.contents import Contents
from book.tooling.execution import execute
from book.tooling.launch import Launch

MEAN_SECONDS, MOST_SECONDS, MOST_GIGABYTES = 45, 90, 1.5
_NOT_RUN = "```{warning}\nThis page was not executed in this build, so it shows no results.\n```"


@dataclass(frozen=True)
class Build:
    """What to build. `data` names the files and folders that pages read."""

    root: Path
    output: Path
    data: Mapping[str, Path] = field(default_factory=dict)
    only: str | None = None
    parameters: Mapping = field(default_factory=dict)
    timeout: int = 600

    def run(self) -> Path:
        """Build the book and return the folder of its HTML."""
        contents, launch = Contents(self.root), Launch.of(self.root)
        pages = self.execute_pages()
        print(budget_report(pages), flush=True)
        chapters = [page for page in pages if _is_chapter(page)]
        for page, notebook in pages.items():
            notebook.metadata.pop("cost", None)
            if page in chapters:
                notebooks.add_install_cell(notebook, self.root, launch.url)
        staged = self.output / "_build/src"
        rendering.stage(self.root, staged, contents, pages, launch)
        html = rendering.render(staged, self.output)
        launch.check(html, chapters)
        print(launch.summary())
        return html

    def execute_pages(self) -> dict[str, NotebookNode]:
        """Every executable page. One that is neither chosen nor cached says that it did not run."""
        sources = _sources(self.root)
        chosen = self._choose(sources)
        cache = Cache(self.output / "_build/cache", self.root, list(self.data.values()))
        places = {"REPOSITORY": self.root, **self.data}
        pages = {}
        for page, source in sources.items():
            parameters = self.parameters if page in chosen and _is_chapter(page) else {}
            executed = cache.get(page, source, parameters)
            if executed is None and page not in chosen:
                source.cells.insert(1, nbformat.v4.new_markdown_cell(_NOT_RUN))
                pages[page] = source
                continue
            print(f"{page:<52}", end="", flush=True)
            note = "" if executed is None else "  (unchanged)"
            if executed is None:
                try:
                    executed = execute(source, parameters, self.timeout, places)
                except BookError as error:
                    print("failed", flush=True)
                    raise BookError(f"{page}: {error}") from error
                cache.put(page, source, parameters, executed)
            cost = executed.metadata.cost
            print(f"{cost['seconds']:6.1f} s {cost['bytes'] / 1e9:5.2f} GB{note}", flush=True)
            pages[page] = executed
        return pages

    def _choose(self, sources: Mapping[str, NotebookNode]) -> list[str]:
        """The pages to execute. A wrong name is refused before anything runs."""
        names = {page: page.rpartition("/")[2] for page in sources}
        chosen = [
            page
            for page, name in names.items()
            if self.only in {None, name, name.partition("_")[0], name.partition("_")[0].lstrip("0")}
        ]
        if self.only and not chosen:
            raise BookError(f"No page is called {self.only!r}. Try: {', '.join(names.values())}.")
        chapters = [page for page in chosen if _is_chapter(page)]
        if self.parameters and not chapters:
            raise BookError("Only chapters take parameters, and none was chosen.")
        for page in chapters:
            known = rules.parameter_names(sources[page])
            if unknown := sorted(self.parameters.keys() - known):
                raise BookError(
                    f"{page} has no parameter {', '.join(unknown)}. "
                    f"It has: {', '.join(sorted(known))}."
                )
        return chosen


def budget_report(pages: Mapping[str, NotebookNode]) -> str:
    """The chapters' cost beside the budgets. Machines differ, so going over is not an error."""
    costs = [n.metadata.cost for p, n in pages.items() if _is_chapter(p) and "cost" in n.metadata]
    if not costs:
        return "No chapter was executed."
    seconds = [cost["seconds"] for cost in costs]
    rows = [
        ("mean time", mean(seconds), MEAN_SECONDS, "s"),
        ("longest", max(seconds), MOST_SECONDS, "s"),
        ("peak memory", max(cost["bytes"] for cost in costs) / 1e9, MOST_GIGABYTES, "GB"),
    ]
    return "Chapters: " + ", ".join(
        f"{name} {value:.3g} {unit} ({'OVER the ' if value > budget else ''}budget {budget} {unit})"
        for name, value, budget, unit in rows
    )


def parse_parameters(assignments: list[str]) -> dict:
    """Read NAME=VALUE pairs. A value is a Python literal, or else text."""
    parameters = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise BookError(f"Write a parameter as NAME=VALUE, not {assignment!r}.")
        try:
            parameters[name] = ast.literal_eval(text)
        except (SyntaxError, ValueError):
            is_file = Path(text).is_file()  # pages run elsewhere, so they need its full path
            parameters[name] = str(Path(text).resolve()) if is_file else text
    return parameters


def prepare_environment(strict: str | None) -> dict[str, Path]:
    """Set the variables that kernels inherit, and return where the data are."""
    # Building the font cache inside a cell would print a warning there, and fail the build.
    import matplotlib.font_manager  # noqa: F401

    from fluqlite.data.datasets.files import data_folder

    os.environ.pop("MPLBACKEND", None)  # any other backend would drop the figures
    if strict is not None:
        os.environ["STRICT"] = strict
    # Pages run in an empty folder, where a relative path would lead nowhere.
    os.environ["FLUQLITE_DATA"] = str(data_folder().resolve())
    data = {"FLUQLITE_DATA": data_folder()}
    if blood := os.environ.get("FLUQLITE_BLOOD"):
        path = Path(blood).resolve()
        os.environ["FLUQLITE_BLOOD"] = str(path)
        data[path.name] = path
    return data


def _is_chapter(page: str) -> bool:
    return page.startswith("notebooks/")


def _sources(root: Path) -> dict[str, NotebookNode]:
    """Chapters, then executable reference pages. The build itself never installs anything."""
    reference = [
        path
        for path in sorted((root / "book/reference").rglob("*"))
        if ".ipynb_checkpoints" not in path.parts and notebooks.is_executable(path)
    ]
    return {
        notebooks.page_name(path, root): notebooks.clean(notebooks.read(path))
        for path in [*notebooks.chapter_paths(root), *reference]
    }
