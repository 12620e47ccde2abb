"""Open the rendered pages in Chromium, to find what Sphinx cannot see and to take screenshots."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from playwright.sync_api import Browser, Route, sync_playwright

from book.tooling import BookError

VIEWS = {"desktop": (1400, 900), "phone": (390, 844)}
_NO_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
_INSPECT = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const page = document.documentElement;
  return [
    ...all('mjx-merror, mjx-container [mathcolor="red"]').map(e => `bad maths: ${e.textContent}`),
    ...all('.math:not(:has(mjx-container))').map(e => `maths not typeset: ${e.textContent}`),
    ...all('article img').filter(e => !e.naturalWidth).map(e => `broken image: ${e.src}`),
    ...all('article img').filter(e => !e.alt).map(e => `no alt text: ${e.src}`),
    ...(page.scrollWidth > page.clientWidth ? ['the page scrolls sideways'] : []),
  ];
}"""


def find_chromium() -> str | None:
    names = ["chromium", "chromium-browser", "google-chrome", "chrome"]
    return next(filter(None, map(shutil.which, names)), None)


def inspect(html: Path, screenshots: Path, only: str = "", dark: bool = False) -> list[str]:
    """Return the problems of each page whose path contains `only`, at both widths."""
    pages = sorted([*html.glob("book/**/*.html"), *html.glob("notebooks/*.html")])
    pages = [path for path in pages if only in path.relative_to(html).as_posix()]
    if not pages:
        raise BookError(f"No page matches {only!r} in {html}. Run `make book` first.")
    chromium = find_chromium()
    if chromium is None:
        raise BookError("Chromium or Chrome must be on PATH.")
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_NO_NETWORK)
        for path in pages:
            name = "-".join(path.relative_to(html).with_suffix("").parts)
            for view in VIEWS:
                picture = screenshots / f"{name}-{view}{'-dark' if dark else ''}.png"
                found = _inspect_page(browser, path, view, dark, picture)
                problems += [f"{name} ({view}): {problem}" for problem in found]
    return problems


def _inspect_page(browser: Browser, path: Path, view: str, dark: bool, picture: Path) -> list[str]:
    problems = []

    def refuse(route: Route) -> None:
        problems.append(f"outside request: {route.request.url}")
        route.abort()

    width, height = VIEWS[view]
    with browser.new_context(viewport={"width": width, "height": height}, offline=True) as context:
        context.route(lambda url: not url.startswith("file:"), refuse)
        context.add_init_script(f"localStorage.mode = '{'dark' if dark else 'light'}'")
        page = context.new_page()
        page.goto(path.resolve().as_uri())
        page.evaluate("async () => { await window.MathJax?.startup?.promise }")
        page.evaluate("async () => { await document.fonts.ready }")
        problems += page.evaluate(_INSPECT)
        for link in sorted(set(page.evaluate("[...document.links].map(a => a.href)"))):
            parts = urlsplit(link)
            if parts.scheme == "file" and not Path(url2pathname(parts.path)).exists():
                problems.append(f"broken link: {link}")
        # A full-page screenshot resizes the window, and would catch the sidebar sliding back.
        page.add_style_tag(content="* { transition: none !important }")
        page.screenshot(path=picture, full_page=True)
    return problems
