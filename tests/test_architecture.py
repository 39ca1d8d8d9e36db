"""docs/architecture.md, held against the imports."""

import ast
import re

import pytest
from support import REPOSITORY

PAGE = (REPOSITORY / "docs" / "architecture.md").read_text()
FORBIDDEN = {
    folder: re.findall(r"`(.+?)`", never)
    for folder, never in re.findall(r"^\| `bench/(\w*)/?` .*\|(.*)\|$", PAGE, re.M)
}
LAYERS = list(FORBIDDEN)
ENTRY_POINTS = {REPOSITORY / "bench" / name for name in ("__init__.py", "__main__.py")}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


def test_the_page_lists_every_folder():
    assert set(LAYERS) == {"", *(file.parent.name for file in REPOSITORY.glob("bench/*/__init__.py"))}


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer or "top")
def test_a_folder_imports_only_what_the_page_allows(layer):
    files = set(REPOSITORY.glob(f"bench/{layer}/**/*.py" if layer else "bench/*.py")) - ENTRY_POINTS
    barred = tuple(f"{name}." for name in FORBIDDEN[layer] + [f"bench.{x}" for x in LAYERS[LAYERS.index(layer) + 1 :]])
    assert files
    assert [(file.name, name) for file in files for name in imports(file) if f"{name}.".startswith(barred)] == []
