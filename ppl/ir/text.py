"""An expression on one line, close to how its author typed it. For messages, and for looking at terms."""

from ppl.ir import nodes
from ppl.ir.nodes import Add, Axis, Const, Delta, Expr, Mul, Pow, Ref, factors_of, mul, power
from ppl.ir.variational import ExpectedStatistic, Residual


def as_text(expr: Expr) -> str:
    """Subscripts that are plain axes are left out, as they are in a model."""
    match expr:
        case Const(value):
            return f"{value:g}"
        case Axis(plate):
            return _name(plate)
        case nodes.Size(plate):
            return f"{_name(plate)}.size"
        case nodes.Member(_, label):
            return repr(label)
        case Ref(name, at, role):
            chosen = ", ".join(as_text(index) for index in at if not _is_implicit(index))
            whole = _name(name) if role in ("value", "given") else f"{role}({_name(name)})"
            return f"{whole}[{chosen}]" if chosen else whole
        case Add((first, *rest)):
            return as_text(first) + "".join(
                f" - {_operand(-term)}" if _is_negative(term) else f" + {as_text(term)}" for term in rest
            )
        case Mul() | Pow():
            return f"-{_operand(-expr)}" if _is_negative(expr) else _product(factors_of(expr))
        case Residual(body):
            return as_text(body)
        case ExpectedStatistic(block, statistic):
            return statistic.expectation(block)
        case Delta(left, right):
            return f"({as_text(left)} == {as_text(right)})"
        case nodes.Apply(function, arguments):
            return f"{function}({', '.join(map(as_text, arguments))})" if arguments else function
        case nodes.Sum(bound, body) | nodes.SumWithin(bound, body):
            return f"sum({as_text(body)}, over={', '.join(map(as_text, bound))})"
    return f"{type(expr).__name__.lower()}({as_text(expr.children[0])})"


def _name(name: str) -> str:
    return name if name.isidentifier() else repr(name)


def _is_implicit(index: Expr) -> bool:
    return isinstance(index, Axis) or (isinstance(index, Ref) and index.role == "parent")


def _is_negative(term: Expr) -> bool:
    first = factors_of(term)[0]
    return isinstance(first, Const) and first.value < 0


def _operand(expr: Expr) -> str:
    return f"({as_text(expr)})" if isinstance(expr, Add | Residual) else as_text(expr)


def _product(factors: tuple[Expr, ...]) -> str:
    # The identity that makes a number a matrix is implied.
    shown = [
        f for f in factors if not (isinstance(f, Delta) and isinstance(f.left, Axis) and isinstance(f.right, Axis))
    ]
    below = [factor for factor in shown if isinstance(factor, Pow) and factor.exponent < 0]
    above = " * ".join(_power(factor) for factor in factors_of(mul(*(f for f in shown if f not in below))))
    return " / ".join([above, *(_power(power(factor, -1)) for factor in below)])


def _power(factor: Expr) -> str:
    if not isinstance(factor, Pow):
        return f"({as_text(factor)})" if isinstance(factor, Mul) else _operand(factor)
    base = f"({as_text(factor.base)})" if isinstance(factor.base, Mul | Pow) else _operand(factor.base)
    return f"{base}**{factor.exponent:g}"
