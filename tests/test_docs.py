"""The code in the manual runs, and its links lead somewhere."""

import re
import shlex
import sys
import tomllib
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest
from sklearn.datasets import load_iris

from zmixfw import registry
from zmixfw.cli.app import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pages_with("python")
def test_python(page, tmp_path, monkeypatch):
    # A block that starts with a file name is a plugin. It is installed as the page's TOML declares.
    scripts = []
    for block in blocks(page, "python"):
        if name := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / name[1]).write_text(block, encoding="utf-8")
        else:
            scripts.append(block)
    for project in (tomllib.loads(block)["project"] for block in blocks(page, "toml")):
        (info := tmp_path / "plugin-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
        points = (f"{name} = {module}" for name, module in project["entry-points"]["zmixfw"].items())
        (info / "entry_points.txt").write_text("\n".join(["[zmixfw]", *points]))
        monkeypatch.setattr(registry, "_registry", None)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := ModuleType("page"))
    for script in scripts:
        exec(compile(script, page.name, "exec"), vars(module))


@pages_with("console")
def test_commands(page):
    iris = load_iris(as_frame=True)
    iris.data.assign(species=iris.target_names[iris.target]).to_csv("iris.csv", index=False)
    for line in re.findall(r"^\$ zmixfw (.*)", "".join(blocks(page, "console")), re.MULTILINE):
        assert run(shlex.split(line, comments=True)) == 0, line


def test_every_public_class_and_function_has_an_example():
    rows = re.findall(
        r"^\| (`zmixfw.*?) \| (.*)", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert len(rows) > 5
    for modules, names in ([re.findall(r"`([\w.]+)`", cell) for cell in row] for row in rows):
        homes = [import_module(module, "zmixfw") for module in modules]
        for name in set(names) - {"hookimpl", "FORMS", "Array", "Arrays"}:
            assert any(">>>" in getattr(home, name).__doc__ for home in homes if hasattr(home, name)), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
