import ast
import graphlib
from pathlib import Path

import pytest

import jts

ROOT = Path(jts.__file__).parent
# Every other file at the top is a public name, which the folders may not import.
BASE = {"choices", "errors", "reporting"}
FOLDERS = ["kernels", "data", "hierarchy", "blocks", "inference", "api", "io"]


def imported(path):
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    plain = {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    inner = {f"{node.module}.{name.name}" for node in froms for name in node.names}
    return plain | {node.module for node in froms} | {n for n in inner if n.count(".") > 1}


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(FOLDERS)


@pytest.mark.parametrize("folder", [*sorted(BASE), *FOLDERS])
def test_imports_point_down(folder):
    below = set() if folder in BASE else {*BASE, *FOLDERS[: FOLDERS.index(folder) + 1]}
    for path in [ROOT / f"{folder}.py"] if folder in BASE else (ROOT / folder).rglob("*.py"):
        modules = imported(path)
        layers = {name.split(".")[1] for name in modules if name.startswith("jts.")}
        assert layers <= below, path
        assert folder == "io" or "jts" not in modules, path
        assert folder != "kernels" or "pandas" not in modules, path


def test_no_modules_import_each_other():
    paths = {
        ".".join(("jts", *p.relative_to(ROOT).with_suffix("").parts)): p for p in ROOT.rglob("*.py")
    }
    graph = {name: imported(path) & set(paths) for name, path in paths.items()}
    assert graph["jts.core"] > {"jts.inference.filtering", "jts.inference.space"}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(paths)
