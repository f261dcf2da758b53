"""Random declarations and expressions that are conjugate by construction, as source text.

They are written from the observations upwards: each argument asks for an expression of some sort on the plates that
are open, and gets a new variable or an old one, with any other plate selected away.
"""

import random
from dataclasses import dataclass

from helpers.densities import EVENT_RANKS
from helpers.random_data import Declared

AWKWARD = ["a:b", 'x"y', "lambda", "np", "$_%", "<b>", "平均", "two\nlines", "a, b", "it's", "q", "data", "tile", "x"]
AWKWARD += ["{0}", "back\\slash", "mean", "cov", "entropy", "p", "0", "A", "known", "log", "event", "#", "scale x"]
LABELS = ["low", "high", "it's"]
WITHIN = {"t": "g", "u": "t"}
SELECTABLE = ["k", "k", "k", "j", "g", "g", "h", "two", "named", "k l"]
SORTS = {"Normal": "real", "MvNormal": "real", "Gamma": "positive", "Exponential": "positive"}
SORTS |= {"StickBreaking": "Dirichlet"}
OTHER_SORTS = dict.fromkeys(("StudentT", "Laplace", "Flat"), "real")
OTHER_SORTS |= dict.fromkeys(("HalfNormal", "HalfCauchy", "Jeffreys"), "positive")


@dataclass(frozen=True)
class Place:
    """Where an expression stands."""

    opened: tuple
    summed: tuple
    """Plates that are available without being open: those of enclosing sums, and a vector's own."""
    depth: int
    selectors: dict
    """How this density reads each random selector. Read in two ways, its members are coupled."""

    @property
    def plates(self):
        return self.opened + self.summed

    def along(self, plate):
        return Place(self.opened, (*self.summed, plate), self.depth, self.selectors)


class Writer:
    def __init__(self, seed, budget):
        self.random, self.budget = random.Random(seed), budget
        self.lines, self.variables, self.unweighable, self.serial = [], {}, set(), 0
        self.sizes = {plate: self.pick(1, 2, 2, 3, 3, 4) for plate in ("g", "h", "d", "r", "k", "j")}
        self.sizes |= {"n": self.pick(1, 4, 5, 7), "t": self.pick(1, 5, 7), "u": 8, "two": 2, "named": 3}
        self.sizes["l"] = self.sizes["k"]
        self.may_have_param, self.may_have_chain = self.chance(0.3), self.chance(0.4)
        self.awkward = self.chance(0.25)
        self.spare_names = self.random.sample(AWKWARD, len(AWKWARD))
        plate_names = self.random.sample(AWKWARD, len(self.sizes)) if self.awkward else self.sizes
        self.plate_names = dict(zip(self.sizes, plate_names, strict=True))

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def grows(self, probability, place):
        """Whether to spend some of the budget on more structure."""
        taken = self.budget > 0 and self.chance(probability / (1 + place.depth))
        self.budget -= taken
        return taken

    def some(self, plates, probability=0.5):
        chosen = [plate for plate in plates if self.chance(probability)]
        if "u" in chosen or "t" in chosen:
            chosen = [plate for plate in plates if plate in chosen or plate in ("g", "t")]
        return tuple(chosen)

    # Declarations

    def declare(self, call, plates, arguments, sort, over=(), observed=False, latents=None):
        self.serial += 1
        code = f"{call[0].lower()}{self.serial}"
        name = self.spare_names.pop() if self.awkward and self.spare_names else code
        arguments = ", ".join([repr(name), *arguments, *["observed=True"] * observed])
        self.lines.append(f"with {', '.join(plates)}: " * bool(plates) + f"{code} = ppl.{call}({arguments})")
        self.variables[code] = Declared(name, call, sort, plates, over, observed, latents or {code})
        return code

    def arguments(self, family, place, event):
        plates, depth, over = place.opened, place.depth, [f"over={event}"]
        if family in ("Normal", "LogNormal"):
            arguments = [self.mean(place), self.scale(place)]
        elif family == "MvNormal":
            arguments = [self.mean(place.along(event)), self.matrix_scale(place, event), *over]
        elif family == "Gamma":
            arguments = [self.known("shape", place), f"rate={self.positive(place)}"]
        elif family == "InverseGamma":
            arguments = [self.known("shape", place), f"scale={self.positive(place)}"]
        elif family == "Exponential":
            arguments = [f"rate={self.positive(place)}"]
        elif family == "Binomial":
            arguments = ["6", self.read("Beta", place)]
        elif family == "VonMises":
            mean = self.known("number", place) if depth else self.read("VonMises", place)
            arguments = [mean, f"concentration={self.known('shape', place)}"]
        elif family == "StickBreaking":
            arguments = ["1.5", *over]
        elif family == "Poisson":
            arguments = [self.positive(place)]
        elif family == "Beta":
            arguments = [self.known("shape", place), self.known("shape", place)]
        elif family == "Dirichlet":
            arguments = [self.known("shape", place if event in plates else place.along(event)), *over]
        elif family.endswith("Wishart"):
            scale = self.read("matrix", place, event) if self.chance(0.4) else "0.5"
            arguments = [f"df={event}.size + 2", f"scale={scale}", *over]
        elif family == "Bernoulli":
            arguments = [self.read("Beta", place) if self.chance(0.7) else "0.3"]
        else:
            arguments = [self.read(self.pick("Dirichlet", "Dirichlet", "Dirichlet", "probabilities"), place, event)]
            arguments += over if event in plates or self.chance(0.5) else []
        return arguments

    def random_variable(self, family, plates, event, depth, observed=False):
        arguments = self.arguments(family, Place(plates, (), depth, {}), event)
        events = EVENT_RANKS.get(family, int(family == "Categorical"))
        self.unweighable |= {event} if events else set()
        return self.declare(
            family, plates, arguments, (SORTS | OTHER_SORTS).get(family, family), (event,) * events, observed
        )

    def new(self, sort, plates, event, depth):
        if sort in ("number", "shape", "flag"):
            last = plates[-1:] if plates and plates[-1] not in WITHIN and self.chance(0.3) else ()
            return self.declare("Data", plates[: len(plates) - len(last)], [f"over={p}" for p in last], sort, last)
        if sort in ("matrix", "probabilities"):
            over = (event,) * (1 + (sort == "matrix"))
            return self.declare("Data", plates, [f"over=({', '.join(over)},)"], sort, over)
        if self.may_have_param and len(plates) < 2 and sort in SORTS.values() and self.chance(0.4):
            self.may_have_param, over = False, (event,) * EVENT_RANKS.get(sort, 0)
            return self.declare("Param", plates, [f"over={plate}" for plate in over], sort, over)
        if sort == "real" and self.takes_chain(plates):
            return self.gaussian_chain(plates, depth)
        if sort == "real" and plates and plates[-1] not in WITHIN and self.chance(0.3):
            return self.random_variable("MvNormal", plates[:-1], plates[-1], depth)
        families = [family for family in SORTS if SORTS[family] == sort and family != "MvNormal"] + [sort] * 3
        usual = {"real": "Normal", "positive": "Gamma"}
        return self.random_variable(usual.get(family := self.pick(*families), family), plates, event, depth)

    def takes_chain(self, plates):
        taken = self.may_have_chain and plates[-1:] in (("n",), ("t",)) and self.chance(0.5)
        self.unweighable |= {plates[-1]} if taken else set()
        return taken

    def gaussian_chain(self, plates, depth):
        place = Place(plates, (), depth, {})
        slope = self.read("real", Place((), (), 2, {})) if self.chance(0.3) else self.pick("1", "0.8")
        first, drift = f"ppl.Normal.dist({self.known('number', place)}, sd=2.0)", self.known("number", place)
        step = f"lambda prev: ppl.Normal.dist({slope} * prev + {drift}, {self.scale(place)})"
        return self.declare("Chain", plates, [first, step], "real")

    def discrete_chain(self, plates, states):
        moves = self.new(self.pick("Dirichlet", "Dirichlet", "probabilities"), (states,), states, 2)
        first = f"ppl.Categorical.dist({self.new('Dirichlet', (), states, 2)})"
        step = f"lambda prev: ppl.Categorical.dist({moves}[prev])"
        return self.declare("Chain", plates, [first, step], "Categorical", (states,), self.chance(0.15))

    def choice(self, family, plates, states, depth):
        if states and self.takes_chain(plates):
            return self.discrete_chain(plates, states)
        return self.random_variable(family, plates, states, depth, observed=self.chance(0.2))

    # Expressions

    def read(self, sort, place, event=None, avoid=None, needs=()):
        """A variable of this sort. `avoid` holds the other factors of a product, and gains this one."""
        avoid = set() if avoid is None else avoid

        def fits(variable):
            axes = variable.plates if event else variable.axes
            return (
                variable.sort == sort
                and (not event or variable.over[0] == event)
                and not variable.latents & avoid
                and set(needs) <= set(axes)
                and all(plate in place.plates for plate in axes if plate in WITHIN)
            )

        old = [code for code, variable in self.variables.items() if fits(variable)]
        if old and self.chance(0.3):
            code = self.pick(*old)
        else:
            own = self.some(place.plates, 0.35 if place.depth else 0.45)
            own = tuple(p for p in place.plates if p in own + needs and p != event)
            picked = self.pick(*SELECTABLE).split() if self.grows(0.6, place) else []
            picked = [p for p in picked if p not in own and (p != event or sort in ("Dirichlet", "probabilities"))]
            code = self.new(sort, (*picked, *own), event, place.depth + 1)
        variable = self.variables[code]
        avoid |= variable.latents
        return self.selected(code, variable.plates if event else variable.axes, place, event)

    def selected(self, code, axes, place, event=None):
        away = {plate for plate in axes if plate not in place.plates or plate == event}
        away |= {"k", "l"} if away & {"k", "l"} else set()
        selectors = [self.selector(plate, place, plate == axes[0]) for plate in axes if plate in away]
        return f"{code}[{', '.join(selectors)}]" if selectors else code

    def selector(self, plate, place, is_first):
        self.unweighable.add(plate)
        if plate == "named" and self.chance(0.6):
            return repr(self.pick(*LABELS))
        if plate == "two" and is_first:
            return self.discrete("Bernoulli", None, place)
        if place.depth < 2 and self.chance(0.75 if plate in ("k", "l", "j") else 0.15):
            return self.discrete("Categorical", plate, place)
        return self.index(plate, place)

    def index(self, plate, place):
        self.unweighable.add(plate)
        return self.declare("Index", self.some(place.opened, 0.8), [plate], "Index", (plate,))

    def discrete(self, family, plate, place):
        old = [code for code, v in self.variables.items() if v.sort == family and v.over[:1] == (plate,)[: bool(plate)]]
        old = [code for code in old if set(self.variables[code].plates) & set(WITHIN) <= set(place.opened)]
        if old and self.chance(0.7):
            code = self.pick(*old)
        else:
            plates = (self.pick("g", "h"),) if self.chance(0.15) else self.some(place.opened, 0.8)
            plates = tuple(p for p in plates if p != plate)
            plates = () if "g" not in plates and set(plates) & set(WITHIN) else plates
            code = self.choice(family, plates, plate, place.depth + 1)
        if code not in place.selectors or self.chance(0.2):
            axes = self.variables[code].axes
            away = {p for p in axes if p not in place.opened}
            indices = [self.index(p, place) for p in axes if p in away or (p in ("k", "l") and away & {"k", "l"})]
            place.selectors[code] = f"{code}[{', '.join(indices)}]" if indices else code
        return place.selectors[code]

    def condition(self, place):
        if self.chance(0.6):
            return self.discrete("Bernoulli", None, place)
        if self.chance(0.5):
            return self.read("flag", place)
        return f"({self.read('number', place)} {self.pick('<', '>=')} {self.pick('0.1', self.read('number', place))})"

    def known(self, sort, place):
        if self.chance(0.3):
            return self.pick("{}", "{}", "ppl.sqrt({} ** 2 + 1)").format(self.read(sort, place))
        return self.pick("1.5", "2.0", "3.0") if sort == "shape" else self.pick("0.0", "0.0", "1.0", "-0.5")

    def positive(self, place, avoid=None):
        avoid = set() if avoid is None else avoid
        if self.grows(0.1, place):
            return f"ppl.where({self.condition(place)}, {self.positive(place, avoid)}, {self.positive(place, avoid)})"
        if self.grows(0.2, place):
            return f"({self.positive(place, avoid)} * {self.positive(place, avoid)})"
        if place.depth < 3 and self.chance(0.65 / (1 + place.depth)):
            is_inverse = self.chance(0.15)
            code = self.read("InverseGamma" if is_inverse else "positive", place, avoid=avoid)
            return f"(1 / {code})" if is_inverse else code
        return self.known("shape", place)

    def scale(self, place):
        spellings = ["precision={}", "variance=1 / {}", "sd={} ** -0.5", "sd=1 / ppl.sqrt({})", "precision={} / 2"]
        return self.pick(*spellings).format(self.positive(place))

    def matrix_scale(self, place, event):
        if self.chance(0.15):
            return f"covariance={self.read('InverseWishart', place, event)}"
        if self.chance(0.55):
            return (
                f"precision={self.pick('', '0.5 * ', self.positive(place) + ' * ')}{self.read('Wishart', place, event)}"
            )
        if self.chance(0.3):
            return f"{self.pick('precision', 'covariance')}={self.read('matrix', place, event)}"
        return self.pick("precision={}", "covariance=1 / {}").format(self.positive(place.along(event)))

    def mean(self, place):
        if place.depth and not self.grows(0.6, place):
            return self.known("number", place)
        mean = self.monomial(place, set())
        while self.grows(0.45, place):
            mean += f" {self.pick('+', '+', '-')} {self.monomial(place, set()) if self.chance(0.85) else '0.7'}"
        if not place.summed and self.chance(0.15):
            return self.declare("Deterministic", place.opened, [mean], None)
        return mean

    def monomial(self, place, avoid):
        free = [plate for plate in ("r", "r", "d", "h", "t") if plate not in place.plates]
        free = [plate for plate in free if plate != "t" or "g" in place.opened]
        if free and not set(place.summed) & set(WITHIN) and self.grows(0.3, place):
            plate = self.pick(*free)
            self.unweighable.add(plate)
            inner, needs = place.along(plate), ("g", "t") if plate == "t" else (plate,)
            left, right = (self.read(s, inner, avoid=avoid, needs=needs) for s in (self.pick("real", "number"), "real"))
            if plate != "t" and self.chance(0.15):
                right = f"ppl.where({self.choice('Bernoulli', (plate,), None, 2)}, {right}, 0.0)"
            if not place.summed and plate != "t" and self.chance(0.5):
                return f"({left} @ {right})"
            return f"ppl.sum({left} * {right}, over={plate})" + f" / {plate}.size" * (plate == "r" and self.chance(0.3))
        if self.grows(0.12, place):
            no = self.pick("0.0", self.read("real", place, avoid=avoid))
            return f"ppl.where({self.condition(place)}, {self.monomial(place, avoid)}, {no})"
        if self.grows(0.1, place):
            return f"{self.pick('{}', '(1 - {})').format(self.condition(place))} * {self.monomial(place, avoid)}"
        if self.grows(0.3, place):
            return f"{self.read(self.pick('number', 'real'), place, avoid=avoid)} * {self.monomial(place, avoid)}"
        return self.read("real", place, avoid=avoid)
