"""Random programs in the whole language, with any method. Nothing keeps them conjugate, so some are refused."""

from helpers.random_expressions import OTHER_SORTS
from helpers.random_models import ProgramWriter

METHODS = ["vb"] * 6 + ["em", "map", "svi", "gibbs"] * 2 + ["collapsed vb", "collapsed gibbs"]


class LanguageWriter(ProgramWriter):
    def __init__(self, seed, budget):
        super().__init__(seed, budget)
        self.method = self.pick(*METHODS)
        self.daring = self.pick(0.0, 0.1, 0.2, 0.4)
        """How often it leaves what is conjugate."""
        self.params = 0 if "gibbs" in self.method else self.pick(0, 0, 0, 1, 3)

    def motif(self):
        return self.pick(self.admixture, self.mixture) if "collapsed" in self.method else super().motif()

    def observation(self, plates):
        if not self.chance(self.daring):
            return super().observation(plates)
        family = self.pick("StudentT", "Laplace", "NegativeBinomial", "HalfNormal", "HalfCauchy", "InverseGamma")
        return self.random_variable(family, plates, None, 0, observed=True)

    def new(self, sort, plates, event, depth):
        self.may_have_param = self.params > sum(variable.call == "Param" for variable in self.variables.values())
        families = [family for family in OTHER_SORTS if OTHER_SORTS[family] == sort]
        if families and self.chance(self.daring):
            return self.random_variable(self.pick(*families), plates, event, depth)
        return super().new(sort, plates, event, depth)

    def arguments(self, family, place, event):
        match family:
            case "Flat" | "Jeffreys":
                return []
            case "StudentT":
                return [self.known("shape", place), self.mean(place), self.scale(place)]
            case "Laplace":
                return [self.mean(place), f"scale=1 / {self.positive(place)}"]
            case "HalfNormal" | "HalfCauchy":
                return [f"scale={self.positive(place)}"]
            case "NegativeBinomial":
                return [self.known("shape", place), f"mean={self.rate(place)}"]
        if place.depth > 1 or not self.chance(2 * self.daring):
            return super().arguments(family, place, event)
        match family:
            case "Bernoulli" | "Binomial":
                link = self.pick("logits={}", "probit={}", "ppl.sigmoid({})").format(self.predictor(place))
                return ["6"] * (family == "Binomial") + [link]
            case "Categorical" | "Multinomial" if event not in place.opened:
                return [f"logits={self.predictor(place.along(event))}", f"over={event}"]
            case "Poisson":
                return [self.rate(place)]
            case "Gamma" | "Beta":
                return [self.positive(place), "rate=" * (family == "Gamma") + self.positive(place)]
            case "Dirichlet" | "StickBreaking":
                return [self.positive(place), f"over={event}"]
        return super().arguments(family, place, event)

    def predictor(self, place):
        return self.mean(place) if place.depth == 0 else self.monomial(place, set())

    def rate(self, place):
        if self.chance(0.5):
            return f"ppl.exp({self.predictor(place)})"
        if "r" in place.opened or self.chance(0.5):
            return f"({self.positive(place)} + {self.positive(place)})"
        self.unweighable.add("r")
        avoid = set()
        left, right = (self.read("positive", place.along("r"), avoid=avoid, needs=("r",)) for _ in range(2))
        return f"ppl.sum({left} * {right}, over=r)"

    def scale(self, place):
        if not self.chance(self.daring):
            return super().scale(place)
        if place.depth == 0 and self.chance(0.2):
            return f"{self.pick('sd', 'precision')}={self.rate(place)}"
        return f"{self.pick('sd', 'variance')}={self.positive(place)}"

    def known(self, sort, place):
        if not self.chance(self.daring / 2):
            return super().known(sort, place)
        x = self.read("shape", place)
        return self.pick(f"ppl.exp({x} / 3)", f"ppl.log(2 + {x})", f"(1 + ppl.sigmoid(-{x}))", f"(1 + ({x} > 2))")

    def options(self):
        collapse, _, method = self.method.rpartition(" ")
        options = {"method": method} | ({"collapse": True} if collapse else {})
        latents = [v for v in self.variables.values() if v.call not in ("Data", "Index", "Deterministic")]
        latents = [variable for variable in latents if not variable.observed]
        if not latents or self.chance(0.6):
            return options
        chosen = self.random.sample(latents, min(len(latents), self.pick(1, 1, 2)))
        names = [variable.name for variable in chosen]
        splits = {v.name: [self.plate_names[plate] for plate in v.axes if self.chance(0.7)] for v in chosen}
        points = [{"point": names}] * (method != "gibbs")
        return options | self.pick({"blocks": [names]}, {"independent": splits}, *points)
