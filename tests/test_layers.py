import ast
from pathlib import Path

import pytest

import jts

ROOT = Path(jts.__file__).parent
LAYERS = [
    {"choices", "errors", "reporting"},
    {"kernels", "kalman"},
    {"series", "conjugate", "running", "synthetic"},
    {"blocks", "hierarchy"},
    {"inference", "nested", "sequential", "likelihoods"},
    {"verbs"},
    {"edges", "__init__", "__main__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


@pytest.mark.parametrize(
    "path", sorted(ROOT.rglob("*.py")), ids=lambda path: str(path.relative_to(ROOT))
)
def test_imports_point_down(path):
    own = path.relative_to(ROOT).parts[0].removesuffix(".py")
    modules = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules |= (
                {node.module} if isinstance(node, ast.ImportFrom) else {n.name for n in node.names}
            )
    used = [
        [*module.split("."), "__init__"][1] for module in modules if module.split(".")[0] == "jts"
    ]
    assert all(HEIGHT[name] <= HEIGHT[own] for name in used)
    assert own != "kernels" or "pandas" not in modules
