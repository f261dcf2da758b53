"""The module of `derivation.numpy()`, run beside the library's own coordinate ascent from the same q."""

import ast

from helpers.interpreter import Interpreter
from helpers.printed import swept

from ppl.ir.nodes import Ref
from ppl.ir.statistics import ValueOf
from ppl.render.derivation.code.numpy_module import NumpyModule


def load(text):
    """The module's `fit`, once its imports are seen to be NumPy's and SciPy's alone."""
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {getattr(node, "module", node.names[0].name) for node in imports} <= {
        "numpy",
        "scipy.special",
        "scipy.optimize",
    }
    exec(text, scope := {})
    return scope["fit"]


def same_start(fit):
    """The library's q after one more sweep, and that q as the module's parameters."""
    problem, document = fit.solution.problem, fit.derivation._document
    loops, names = swept(problem, fit.factors, document), NumpyModule(document).names
    start = {}
    for left in (equation.left for equation in document.start):
        if isinstance(left, Ref):
            start[names.array(left)] = loops.q[problem.analysis.expectation.block_of[left.name].name].expect(
                ValueOf(left.name)
            )
        elif (left.letter, left.owners) in loops.tables:
            start[names.array(left)] = loops.tables[left.letter, left.owners]
    return loops.q, start


def both_bounds(fit, sweeps):
    """The module's ELBO and the library's, after this many sweeps from one start."""
    problem, derivation = fit.solution.problem, fit.derivation
    run = load(derivation.numpy())
    q, start = same_start(fit)
    _, bounds = run(**derivation.numpy_arguments(), sweeps=sweeps, start=start)
    for _ in range(sweeps):
        for block in problem.analysis.blocks:
            q = {**q, block.name: problem.update(block, q)}
    return bounds, Interpreter(problem).bound(q)
