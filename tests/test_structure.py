"""What keeps the source easy to find one's way in. `make lint` checks its imports."""

import ast
import collections

from tests.support import ROOT

SOURCES = sorted((ROOT / "t2r").rglob("*.py"))
NODES = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]


def test_under_a_tenth_of_the_annotations_mention_any():
    annotations = [
        ast.unparse(each)
        for node in NODES
        for each in (getattr(node, "annotation", None), getattr(node, "returns", None))
        if each
    ]
    assert sum("Any" in each for each in annotations) < len(annotations) / 10


def test_no_two_classes_share_a_name():
    names = collections.Counter(node.name for node in NODES if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_folder_is_a_heap():
    counts = collections.Counter(path.parent for path in SOURCES if path.name != "__init__.py")
    assert {folder.name: count for folder, count in counts.items() if count > 14} == {}
