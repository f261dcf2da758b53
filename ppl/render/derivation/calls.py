"""Writing functions, distributions and densities, given their arguments already written."""

from collections.abc import Sequence

from ppl.render.derivation import typeset as t
from ppl.render.derivation.document import Call
from ppl.render.derivation.notation import written
from ppl.render.derivation.typeset import Math, fenced, mark, word
from ppl.render.names import Symbol

LOG = mark(r"\log ", "log", 1.5)
SPACED_LOG = LOG + mark("", " ", 0)
COMPARISONS = {"less": mark(" < ", width=1.35), "less_equal": mark(r" \le ", " ≤ ", 1.35), "equal": t.EQUALS}
_NORMAL = mark(r"\mathcal{N}", "Normal", 1)
_NAMES = {
    "lgamma": mark(r"\log\Gamma", "log Γ", 2.1),
    "digamma": mark(r"\psi", "ψ"),
    "normal_cdf": mark(r"\Phi", "Φ"),
    "log_sigmoid": mark(r"\log\mathrm{sigmoid}", "log sigmoid"),
    "log_normal_cdf": mark(r"\log\Phi", "log Φ"),
    "normal_hazard": mark(r"(\log\Phi)'", "(log Φ)′"),
    "hermite_node": word("node"),
    "hermite_weight": word("weight"),
    "minimum": mark(r"\min", "min"),
    "maximum": mark(r"\max", "max"),
    "bound": mark(r"\mathcal{L}", "ELBO", 0.8),
    "Normal": _NORMAL,
    "MvNormal": _NORMAL,
}


def indicator(condition: Math) -> Math:
    return mark(r"\mathbb{I}", "1") + fenced(condition, "[")


def function(name: str, arguments: Sequence[Math]) -> Math:
    match name:
        case "exp":
            return mark(r"\exp", "exp") + fenced(arguments[0], "{" if len(arguments[0].pieces) > 3 else "(")
        case "log":
            return LOG + fenced(arguments[0])
        case "multilgamma":
            return SPACED_LOG + written(Symbol("Γ"), arguments[1:]) + fenced(arguments[0])
        case "multidigamma":
            return written(Symbol("ψ"), arguments[1:]) + fenced(arguments[0])
        case "where":
            when, otherwise = (mark(rf"\text{{ {joint} }}", f" {joint} ", depth=1) for joint in ("if", "else"))
            return fenced(arguments[1] + when + arguments[0] + otherwise + arguments[2])
        case "gaussian_entropy":
            return t.number(0.5) + t.TIMES + LOG + fenced(mark(r"2\pi e\, ", "2πe ") + arguments[0], "|")
    return _name(name) + fenced(t.COMMA.join(arguments))


def call(node: Call, arguments: Sequence[Math], given: Sequence[Math]) -> Math:
    if node.name == "range":
        return arguments[0] + COMPARISONS["less_equal"] + t.EQUALS.join(arguments[1:])
    if not node.name:
        return t.COMMA.join(arguments)
    if node.name == "=":
        return t.EQUALS.join(arguments)
    if node.name == "bit":
        return arguments[0] + t.EQUALS + mark("0") + t.COMMA + mark("1")
    labels = [Math()] * (len(arguments) - len(node.keywords)) + [word(key) + t.EQUALS for key in node.keywords]
    inside = t.COMMA.join(label + argument for label, argument in zip(labels, arguments, strict=True))
    if given:
        inside += mark(r" \mid ", " | ", 0.9) + t.COMMA.join(given)
    return _name(node.name) + (fenced(inside, "[" if node.name == "H" else "(") if inside else Math())


def _name(name: str) -> Math:
    return _NAMES.get(name) or (mark(name) if len(name) == 1 and name.isascii() else word(name))
