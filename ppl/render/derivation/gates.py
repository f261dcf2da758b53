"""Recognising the factors of a product: those that are 0 or 1, those that say how much a row counts, and residuals."""

from ppl.conjugacy.terms import is_indicator
from ppl.ir.nodes import ONE, ZERO, Add, Apply, Const, Delta, Expr, Mul, Pow, Ref, factors_of, is_comparison, is_mask
from ppl.ir.rewrite import substitute
from ppl.ir.variational import Residual
from ppl.render.derivation.document import PAIRS, PROBABILITY, Sign


def complement(expr: Expr) -> Expr | None:
    """The x of 1 - x, if the expression has that form."""
    match expr:
        case Add((Const(1), Mul((Const(-1), *negated)))):
            return negated[0] if len(negated) == 1 else Mul(tuple(negated))
    return None


def first_step(gate: Expr) -> Ref | None:
    """The mark of a chain's first step, if the gate is that mark or its complement."""
    mark = complement(gate) or gate
    return mark if isinstance(mark, Ref) and mark.role == "first" else None


def differing(gate: Expr) -> list[Delta]:
    """The equalities that a gate denies: 1 - 1[i = j] 1[k = l] says (i, k) ≠ (j, l). Any other factor denies none."""
    factors = factors_of(negated) if (negated := complement(gate)) else ()
    deltas = [factor for factor in factors if isinstance(factor, Delta)]
    return deltas if len(deltas) == len(factors) else []


def is_equality(atom: Expr) -> bool:
    """Whether a factor is 1 where two numbers are equal."""
    return isinstance(atom, Apply) and atom.function == "equal"


def is_binary(atom: Expr) -> bool:
    """Whether a factor is always 0 or 1, and so equals its own square."""
    own = complement(atom) or atom
    return is_mask(own) or isinstance(own, Delta) or is_comparison(own) or is_equality(own) or bool(differing(atom))


def is_condition(atom: Expr) -> bool:
    """Whether a factor reads best under a sum's sign, as in the sum over t > 1, over k′ ≠ k, or over user[c] = j."""
    if isinstance(atom, Delta):
        return isinstance(atom.right, Ref)
    compares_indices = is_comparison(atom) and not atom.names
    return compares_indices or bool(differing(atom)) or first_step(atom) is not None


def is_gate(atom: Expr) -> bool:
    """Whether a factor says how much a row counts: a condition, a mask, a weight or a responsibility."""
    if is_condition(atom) or is_indicator(atom):
        return True
    if negated := complement(atom):
        return is_gate(negated)
    if isinstance(atom, Ref):
        return is_mask(atom) or atom.role == "weight"
    return isinstance(atom, Sign) and atom.letter in (PROBABILITY, PAIRS)


def two_residuals(body: Expr) -> tuple[Expr, Expr] | None:
    """The two residuals whose product an expression is, if it is one."""
    factors = (body.base,) * 2 if isinstance(body, Pow) and body.exponent == 2 else factors_of(body)
    is_pair = len(factors) == 2 and all(isinstance(factor, Residual) for factor in factors)
    return (factors[0], factors[1]) if is_pair else None


def opposite(comparison: Apply) -> Apply:
    """The comparison that holds wherever this one fails: y ≤ x for x < y."""
    return Apply("less" if comparison.function == "less_equal" else "less_equal", comparison.arguments[::-1])


def given(expr: Expr, *gates: Expr) -> Expr:
    """An expression where these comparisons, or complements of them, hold. Any other gate changes nothing."""
    known: dict[Expr, Expr] = {}
    for gate in gates:
        own, (yes, no) = complement(gate) or gate, (ZERO, ONE) if complement(gate) else (ONE, ZERO)
        if isinstance(own, Apply) and is_binary(own):
            known |= {own: yes} | ({opposite(own): no} if is_comparison(own) else {})
    return substitute(expr, known) if known else expr
