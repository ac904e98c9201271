"""What a type checker makes of right and wrong calls, and how the layers treat each other."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import skds

PACKAGE = Path(skds.__file__).parent

RIGHT = """
import numpy as np
from typing import assert_type
from skds import DSS, DSSDisk, DSSLazy, Loader

data = DSS(x=np.zeros((9, 2)), y=np.zeros(9))
assert_type(data.split({"train": 0.8, "valid": 0.2}, rng=0).shuffle(0), DSS)
assert_type(data.split(0.5), tuple[DSS, ...])
assert_type(data.to_disk().balanced(by="y").fuse("a", "b", label="y"), DSSDisk)
assert_type(data.windows(2).shuffle(), DSSLazy)
assert_type(data.loader(4, workers=2, shuffle="chunks", training=False), Loader[DSS])
assert_type(next(iter(data.loader(4, transform=lambda batch, rng: batch))), DSS)
data.kfeed(["x", ("a", "b")], {"out": "y"}, epochs=2, batch_size=4, threads=2)
data.dataset(4, x="x", process={"x": np.sqrt}, shard=(0, 2), rng=0)
"""
WRONG = [
    "data.loader(4, trainig=False)",
    'data.loader(4, workers="two")',
    'data.loader(4, shuffle="chunk")',
    'data.dataset(4, shuffle="chunk")',
    'data.kfeed("x", "y", epoch=2)',
    "data.windows(2).shufle()",
    'data.split({"train": 1.0}).shuffle(0).blenn',
    'data.balanced(negative="drop")',
    "data.to_npy(3)",
    "data.loader(4).state()",
]


@pytest.mark.heavy
def test_mypy_flags_the_wrong_calls_and_no_others(monkeypatch):
    api = pytest.importorskip("mypy.api")
    monkeypatch.setenv("MYPYPATH", str(PACKAGE.parent))
    Path("calls.py").write_text(RIGHT + "\n".join(WRONG))
    settings = ["--config-file", str(Path(__file__).parent.parent / "pyproject.toml")]
    report, _, _ = api.run([*settings, "--follow-imports=silent", "calls.py"])
    flagged = {int(line) for line in re.findall(r"^calls.py:(\d+): error", report, re.MULTILINE)}
    first = RIGHT.count("\n") + 1
    assert flagged == set(range(first, first + len(WRONG))), report


def layer_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield getattr(node, "attr", getattr(node, "id", None))


def used_in(tree):
    """Private names that are imported, or taken of anything but the class's own instances."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute) and not re.match(r"self|cls|super", ast.unparse(node)):
            yield node.attr


@pytest.mark.heavy
def test_no_layer_uses_the_private_names_of_another():
    trees = {path: ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
    owners = {}
    for path, tree in trees.items():
        for name in defined_in(tree):
            owners.setdefault(name, set()).add(layer_of(path))
    # The sets are subclasses of the dictionaries, and so share their protected methods.
    family = {"skdict", "schema", "sets"}
    owners["_unpickle"].add("__init__")  # Pickles name it there.
    trespasses = [
        f"{path.name}: {name}"
        for path, tree in trees.items()
        for name in used_in(tree)
        if re.match("_[^_]", name) and name in owners
        if not owners[name] & (family if layer_of(path) in family else {layer_of(path)})
    ]
    assert trespasses == []


def test_only_the_public_classes_import_each_other():
    imports = {}
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        if not name.startswith(("skds.__init__", "skds.recipe", "skds.sets")):
            nodes = ast.walk(ast.parse(path.read_text("utf-8")))
            imports[name.removesuffix(".__init__")] = {
                target
                for node in nodes
                if isinstance(node, ast.ImportFrom)
                for target in (node.module, *(f"{node.module}.{own.name}" for own in node.names))
            }
    assert set(TopologicalSorter(imports).static_order()) >= set(imports)  # It raises on a circle.
