"""Launch buttons: which ones can work for a repository, and a check of the rendered links."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from bs4 import BeautifulSoup

from book.tooling import BookError, notebooks, repository

# The hosts that both the theme and Binder know by name.
_HOSTS = {"github.com", "gitlab.com"}


@dataclass(frozen=True)
class Launch:
    url: str
    binder: bool
    colab: bool

    @classmethod
    def of(cls, root: Path) -> "Launch":
        """Colab opens the committed notebook, so it works only once that holds the URL."""
        url = repository.published_url(root)
        parts = urlsplit(url)
        binder = parts.hostname in _HOSTS and parts.path.count("/") == 2
        colab = binder and parts.hostname == "github.com" and url == repository.configured_url(root)
        return cls(url, binder, colab)

    def configure(self, config: dict) -> None:
        """Edit the content of `_config.yml` to show only buttons that work."""
        config["repository"]["url"] = self.url if self.binder else ""
        config.setdefault("html", {})["use_repository_button"] = self.binder
        for key, works in [("binderhub_url", self.binder), ("colab_url", self.colab)]:
            if not works:
                config["launch_buttons"][key] = ""

    def check(self, html: Path, chapters: list[str]) -> None:
        """The theme can drop or misplace these links without a warning."""
        for path in [*html.glob("book/**/*.html"), *html.glob("notebooks/*.html")]:
            page = notebooks.page_name(path, html)
            soup = BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")
            links = [str(a["href"]) for a in soup.select(".dropdown-launch-buttons a")]
            expected = self.binder + self.colab if page in chapters else 0
            name = urlsplit(self.url).path.rpartition("/")[2]
            right = [link for link in links if name in link and link.endswith(f"/{page}.ipynb")]
            if not len(links) == len(right) == expected:
                raise BookError(f"{page} should have {expected} launch links, but has {links}.")

    def summary(self) -> str:
        if self.colab:
            return f"Launch buttons: Binder and Colab, for {self.url}."
        if not self.binder:
            return "Launch buttons: none, as the repository has no URL on GitHub or GitLab."
        advice = " For Colab too, run `make link`, then commit and push."
        return f"Launch buttons: Binder, for {self.url}.{advice if '//github.' in self.url else ''}"
