"""Random small programs with their data. Each is source text, so that a failure reads as a model."""

from helpers.random_data import dress
from helpers.random_expressions import LABELS, WITHIN, Place, Writer

ROWS = ["n", "n", "n", "n d", "n d", "g t", "g t", "g t d", "g h", "d n", "g t u", "k l", "g", "n g t", ""]
RARE = ["Dirichlet", "Beta", "Wishart", "LogNormal", "Binomial", "Multinomial", "VonMises", "Exponential"]


class ProgramWriter(Writer):
    def observation(self, plates):
        families = ["Normal"] * 8 + ["MvNormal", "Categorical"] * 3 + ["Poisson", "Bernoulli", "Gamma"] * 2
        family = self.pick(*families, *self.random.sample(RARE, 5))
        event = self.pick(*(plate for plate in ("d", "d", "j", "r") if plate not in plates))
        self.random_variable(family, plates, event, 0, observed=True)

    def motif(self):
        return self.pick(self.mixture, self.mixture, self.admixture, self.state_space, *[None] * 9)

    def mixture(self, plates):
        """Components that share their scale with their centres, or do not. Chance alone would seldom give these."""
        z, place = self.choice("Categorical", plates, "k", 1), Place(("k",), (), 1, {})
        self.unweighable.add("k")
        own = self.pick(("k", "d"), ("k", "d"), ("k",), ("d",), ())
        if self.chance(0.5):
            scale = self.new("Wishart", own := tuple(plate for plate in own if plate != "d"), "d", 1)
            call, inner, over = "MvNormal", (), ("d",)
        else:
            scale, call, inner, over = self.new("positive", own, None, 1), "Normal", ("d",), ()
        arguments = [self.known("number", place), self.pick(f"precision=0.5 * {scale}", "precision=0.5")]
        centre = self.declare(call, ("k", *inner), arguments + ["over=d"] * len(over), "real", over)
        shift = f" + {self.monomial(Place(plates + inner, over, 1, {}), {centre})}" if self.chance(0.3) else ""
        arguments = [f"{centre}[{z}]{shift}", f"precision={scale}" + f"[{z}]" * ("k" in own)]
        self.declare(call, plates + inner, arguments, "real", over, observed=True)

    def admixture(self, plates):
        """A selector whose logits are all read from tables."""
        shares, place = self.new("Dirichlet", ("g",), "k", 1), Place(plates, (), 1, {})
        shares += "" if "g" in plates else f"[{self.index('g', place)}]"
        z = self.declare("Categorical", plates, [shares], "Categorical", ("k",))
        for event in self.pick("j", "j", "jd"):
            table = self.new("Dirichlet", ("k",), event, 1)
            self.declare("Categorical", plates, [f"{table}[{z}]"], "Categorical", (event,), observed=True)

    def state_space(self, plates):
        """A vector that moves by a matrix, known or learned, and is seen through other weights."""
        self.unweighable |= {plates[-1], "k", "l"}
        moves, place = self.new(self.pick("number", "real"), ("k", "l"), None, 2), Place(plates, (), 1, {})
        first, scale = "ppl.MvNormal.dist(0.0, precision=1.0, over=k)", self.matrix_scale(Place((), (), 1, {}), "k")
        step = f"lambda prev: ppl.MvNormal.dist({moves} @ prev[l], {scale}, over=k)"
        state = self.declare("Chain", plates, [first, step], "real", ("k",))
        mean = f"{self.new(self.pick('number', 'real'), ('d', 'k'), None, 2)} @ {state}"
        self.declare("Normal", (*plates, "d"), [mean, self.scale(place)], "real", observed=True)

    def options(self):
        """Now and then, a coarser q than the one that would be found."""
        latents = [
            v for v in self.variables.values() if not v.observed and v.call in ("Normal", "Gamma", "Categorical")
        ]
        chosen = self.pick(*latents, None)
        if chosen is None or self.chance(0.6):
            return {}
        plates = [self.plate_names[plate] for plate in chosen.axes if self.chance(0.7)]
        points = [{"point": [chosen.name]}] * (chosen.call == "Normal")
        return self.pick({"blocks": [[chosen.name]]}, {"independent": {chosen.name: plates}}, *points)

    def plate(self, code):
        size = {"l": "like=k", "named": repr(LABELS)}.get(code, self.sizes[code])
        return f"{code} = ppl.Plate({self.plate_names[code]!r}, {f'within={WITHIN[code]}' if code in WITHIN else size})"


def random_model(seed, budget, kind=ProgramWriter):
    """The larger the budget, the more structure."""
    writer = kind(seed, budget)
    rows = writer.pick(*ROWS)
    if motif := writer.motif():
        rows = writer.pick("n", "g t")
        motif(tuple(rows.split()))
    for _ in range(writer.pick(1, 1, 1, 2, 2) - bool(motif)):
        writer.observation(tuple(rows.split()))
        rows = rows if writer.chance(0.6) else writer.pick(*ROWS)
    used = {plate for variable in writer.variables.values() for plate in variable.plates + variable.over}
    used |= {"k"} if "l" in used else set()
    lines = [writer.plate(code) for code in writer.sizes if code in used] + writer.lines
    source = "\n    ".join([f"with ppl.Model('Random {seed}, {budget}') as model:", *lines])
    return dress(source, writer, {plate: WITHIN.get(plate) for plate in writer.sizes if plate in used}, LABELS, seed)
