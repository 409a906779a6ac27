"""Rules of the source that neither the linter nor the import contracts can state."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = [path for folder in ("zo_plugins", "adapters", "gpu") for path in sorted((ROOT / folder).rglob("*.py"))]


def nodes(paths, kind):
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, kind):
                yield f"{path.relative_to(ROOT)}:{node.lineno}", node


def test_every_class_has_a_docstring():
    assert [place for place, node in nodes(SOURCES, ast.ClassDef) if not ast.get_docstring(node)] == []


def test_front_ends_do_not_reach_into_the_session():
    front_ends = [path for path in SOURCES if not {"_session", "_engine"} & set(path.parts)]
    assert [place for place, node in nodes(front_ends, ast.Attribute) if node.attr == "_engine"] == []
