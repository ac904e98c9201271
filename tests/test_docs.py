"""The manual's examples and the notebooks run, and its links and reference are current."""

import doctest
import pkgutil
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import nbformat
import numpy as np
import pytest
from helpers import run_python
from nbclient import NotebookClient

import skds

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.heavy
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_examples_run(page):
    for text in blocks(page, "toml"):
        Path("run.toml").write_text(text)
    names = {"__name__": "__main__"}
    for code in blocks(page, "python"):
        if ".torch(" not in code or find_spec("torch"):
            exec(compile(code, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_current():
    built = run_python((ROOT / "docs/build_api.py").read_text("utf-8"), PYTHONUTF8="1")
    assert built == (ROOT / "docs/api.md").read_text("utf-8").strip(), "run: make docs"


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:Proactor event loop")  # from Jupyter's client, on Windows
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks_run(path, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND")
    notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=240).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert {"image/png", "text/html"} <= {kind for out in outputs for kind in out.get("data", {})}


def docstring_examples():
    """Public functions name `skds` as their module, so doctest would not find them in their own."""
    modules = [import_module(m.name) for m in pkgutil.walk_packages(skds.__path__, "skds.")]
    finder = doctest.DocTestFinder()
    found = [test for module in modules for test in finder.find(module)]
    functions = [name for name in skds.__all__ if getattr(skds, name).__module__ == "skds"]
    found += [test for name in functions for test in finder.find(getattr(skds, name), name, False)]
    return [test for test in found if test.examples]


@pytest.mark.parametrize("example", docstring_examples(), ids=lambda example: example.name)
def test_docstring_examples_run(example):
    if example.name.endswith("Loader.torch"):
        pytest.importorskip("torch")
    example.globs = {name: getattr(skds, name) for name in skds.__all__} | {"np": np}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0
