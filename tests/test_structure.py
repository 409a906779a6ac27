"""Rules of the source that neither the linter nor the import contracts can state."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = [path for folder in ("zo_plugins", "adapters", "gpu") for path in sorted((ROOT / folder).rglob("*.py"))]
METHODS = [path for path in SOURCES if "_methods" in path.parts]


def nodes(paths, kind):
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, kind):
                yield f"{path.relative_to(ROOT)}:{node.lineno}", node


def is_write(node):
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)


def test_in_the_methods_an_object_writes_only_its_own_fields():
    writes = {place: ast.unparse(node.value) for place, node in nodes(METHODS, ast.Attribute) if is_write(node)}
    assert len(writes) > 50
    assert [place for place, owner in writes.items() if owner != "self"] == []


def test_no_predicate_writes_a_field():
    predicates = {
        place: node
        for place, node in nodes(SOURCES, ast.FunctionDef)
        if node.returns is not None and ast.unparse(node.returns) == "bool"
    }
    assert len(predicates) > 30
    assert [place for place, node in predicates.items() if any(map(is_write, ast.walk(node)))] == []


def test_every_class_has_a_docstring():
    assert [place for place, node in nodes(SOURCES, ast.ClassDef) if not ast.get_docstring(node)] == []


def test_front_ends_do_not_reach_into_the_session():
    front_ends = [path for path in SOURCES if not {"_session", "_engine"} & set(path.parts)]
    assert [place for place, node in nodes(front_ends, ast.Attribute) if node.attr == "_engine"] == []
