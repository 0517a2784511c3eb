"""No class name means two things."""

import ast
from collections import defaultdict

from tests.support import PROJECT


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for path in sorted((PROJECT / "daemon").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(f"{path.relative_to(PROJECT)}:{node.lineno}")
    assert "Result" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
