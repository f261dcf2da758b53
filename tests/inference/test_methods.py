"""A method is one module, and nothing else names it."""

import ast
from pathlib import Path

import pytest

import ppl
from ppl.conjugacy.method import Method
from ppl.inference import methods
from ppl.inference.driver import Driver
from ppl.inference.run import ascend

ROOT = Path(ppl.__file__).parent
MODULES = {
    "vb": ["conjugacy/method.py", "inference/vb.py", "inference/collapsed/cvb0.py"],
    "em": ["inference/em.py"],
    "map": ["inference/maximum_a_posteriori.py"],
    "ep": ["inference/ep/"],
    "svi": ["inference/svi.py"],
    "gibbs": ["inference/gibbs.py", "inference/tempering.py"],
}
OWN = tuple(path for paths in MODULES.values() for path in paths)


def sources():
    for path in sorted(ROOT.rglob("*.py")):
        if not (name := path.relative_to(ROOT).as_posix()).startswith(("examples/", "cli.py")):
            yield name, ast.parse(path.read_text("utf-8"))


def test_no_other_module_names_a_method_or_imports_one():
    assert MODULES.keys() == {method.name for method in methods.DRIVERS}
    packages = [f"ppl.{path.removesuffix('.py').strip('/').replace('/', '.')}." for path in OWN if "inference" in path]
    packages.remove("ppl.inference.tempering.")  # it serves the criteria, and is no value of `method=`
    found = []
    for name, tree in sources():
        for node in ast.walk(tree):
            if (
                isinstance(node, ast.Constant)
                and node.value in MODULES
                and not name.startswith(tuple(MODULES[node.value]))
            ):
                found.append((name, node.lineno, node.value))
            if isinstance(node, ast.ImportFrom) and not name.startswith((*OWN, "inference/methods.py")):
                imported = (f"{node.module}.{alias.name}." for alias in node.names)
                found += [(name, node.lineno, each) for each in imported if each.startswith(tuple(packages))]
    assert not found


def test_a_new_method_needs_only_its_entry_in_the_list(monkeypatch, tmp_path):
    method = Method("plug-in", estimates=lambda graph: [graph["tau"]])
    monkeypatch.setitem(methods.DRIVERS, method, Driver(method, ascend))
    with ppl.Model() as model:
        mu, tau = ppl.Normal("mu", 0.0, sd=10.0), ppl.Gamma("tau", 2.0, rate=1.0)
        with ppl.Plate("n"):
            ppl.Normal("x", mu, precision=tau, observed=True)
    data = {"x": [0.5, 1.5, 4.0]}
    model.fit(data, method="plug-in").save(tmp_path / "fit.ppl")
    loaded = ppl.load(tmp_path / "fit.ppl")
    assert loaded["tau"].mean == pytest.approx(model.fit(data, point=["tau"])["tau"].mean)
    assert loaded["tau"].family == "Point" and "def sweep" in loaded.derivation.source()
