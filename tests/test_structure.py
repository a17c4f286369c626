"""What import-linter does not check of the source's shape."""

import ast
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = ("isa", "search", "validate", "stoke")


@cache
def modules():
    """By name. `rglob` does not follow the links in `stoke/`."""
    trees = {}
    for path in (path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")):
        parts = ["stoke", *path.relative_to(ROOT).with_suffix("").parts]
        name = ".".join(parts[parts[1] == "stoke" :]).removesuffix(".__init__")
        trees[name] = ast.parse(path.read_text())
    return trees


def imported_by(tree):
    """Imports within functions, and those for type checkers, count too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{each.name}" for each in node.names)
            yield from (name if name in modules() else node.module for name in names)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def test_no_modules_import_each_other_in_a_circle():
    imports = {name: set(imported_by(tree)) for name, tree in modules().items()}
    assert "stoke.isa.errors" in imports["stoke.api"]
    del imports["stoke"]  # it names the API for type checkers only
    TopologicalSorter(imports).prepare()


def test_no_class_name_is_defined_twice():
    homes = defaultdict(list)
    for name, tree in modules().items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(name)
    assert {name: where for name, where in homes.items() if len(where) > 1} == {}
