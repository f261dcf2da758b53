"""Rules on the shape of the source that import-linter cannot state."""

import ast
from collections import defaultdict
from pathlib import Path

import networkx as nx

import ppl

ROOT = Path(ppl.__file__).parent
PATHS = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in sorted(ROOT.rglob("*.py"))}
TREES = {name.removesuffix(".__init__"): ast.parse(path.read_text("utf-8")) for name, path in PATHS.items()}
KINDS = {f"ppl.blocks.{path.parent.name}." for path in ROOT.glob("blocks/*/block.py")} - {"ppl.blocks.base."}


def imported_by(module):
    """Every module of the package that one imports, anywhere in it, if only for a type."""
    for node in (node for node in ast.walk(TREES[module]) if isinstance(node, ast.ImportFrom)):
        for alias in node.names:
            name = f"{node.module}.{alias.name}" if f"{node.module}.{alias.name}" in TREES else node.module
            if name in TREES and name != module:
                yield name


def test_nothing_outside_the_blocks_imports_a_kind_of_block():
    outside = (module for module in TREES if not module.startswith("ppl.blocks"))
    assert len(KINDS) > 10
    assert not [(a, b) for a in outside for b in imported_by(a) if f"{b}.".startswith(tuple(KINDS))]


def test_no_files_import_each_other():
    graph = nx.DiGraph((module, other) for module in TREES for other in imported_by(module))
    assert graph.number_of_edges() > len(TREES)
    assert not [sorted(cycle) for cycle in nx.strongly_connected_components(graph) if len(cycle) > 1]


def test_a_public_class_name_has_one_meaning():
    homes = defaultdict(list)
    for module, tree in TREES.items():
        for node in (node for node in tree.body if isinstance(node, ast.ClassDef) and not node.name.startswith("_")):
            homes[node.name].append(module)
    assert "Model" in homes
    assert not {name: modules for name, modules in homes.items() if len(modules) > 1}
