"""The examples in the README and the manual run as they are written."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from jts.io import cli

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
WITH_CODE = [page for page, text in PAGES.items() if "```python" in text]


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for code in re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL):
        exec(compile(code, page.name, "exec"), names)
    # In this process, which has compiled their programs already. test_cli.py starts real ones.
    monkeypatch.setattr("jts.io.caching.cache_compilation", lambda: None)
    for command in re.findall(
        r"^jts ((?:(?:forecast|update|backtest|reconcile) [a-z]|run configs/forecast\.).*)",
        PAGES[page].replace("\\\n", ""),
        re.MULTILINE,
    ):
        cli.app(shlex.split(command), result_action="return_value")


def test_links_lead_somewhere():
    links = [
        page.parent / link
        for page, text in PAGES.items()
        for link in re.findall(r"\]\(([^)#:]+)[)#]", text)
    ]
    assert len(links) > 10
    assert [link for link in links if not link.exists()] == []


def test_the_api_reference_is_that_of_the_docstrings():
    assert runpy.run_path(ROOT / "docs/api.py")["page"]() == PAGES[ROOT / "docs/api.md"]
