"""The printed derivation of expectation propagation."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from ppl.conjugacy.bounds.links import PREDICTOR
from ppl.inference.ep.sites import ScalarTerms, is_gaussian, scalar_terms
from ppl.ir.nodes import ONE, Expr, Ref, add, exp, log, mul
from ppl.ir.rewrite import replace_nodes
from ppl.ir.variational import LocalBound, Mean, Residual
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.document import Call, Definition, Equation, Paragraph, Section, Sign
from ppl.render.derivation.expectations import deviation
from ppl.render.derivation.presenter import Presenter
from ppl.render.derivation.quantities import Names


class _Site(NamedTuple):
    """The symbols of one kind of term."""

    terms: ScalarTerms
    predictor: Sign
    slope: Sign
    precision: Sign

    def sign(self, letter: str) -> Sign:
        return Sign(letter, self.predictor.owners, self.predictor.at)

    def quadratic(self, predictor: Expr) -> Expr:
        return self.slope * predictor - self.precision * predictor * predictor / 2


class SitePresenter:
    """The printed steps of EP: sites in place of local bounds, and moment matching in place of the ELBO."""

    def __init__(self, averages: Averages) -> None:
        self._averages, self._tidy, self._sites = averages, averages.algebra.tidy, list[_Site]()
        self.terms = list(filter(is_gaussian, averages.analysis.terms))
        for number, found in enumerate(scalar_terms(averages.analysis), 1):
            site = _Site(found, *(Sign(letter, (str(number),), found.axes) for letter in "ηντ"))
            quadratic = site.quadratic(Residual(found.predictor))
            exact = replace_nodes(found.function, {PREDICTOR: found.predictor})
            self.terms.append(found.rows.times(LocalBound("site", exact, quadratic, quadratic)))
            self._sites.append(site)

    def sections(self) -> Iterator[Section]:
        if self._sites:
            note = "With the sites the model is Gaussian, and the update below gives its exact posterior q."
            paragraphs = (paragraph for site in self._sites for paragraph in self._definition(site))
            yield Section(("The sites",), (*paragraphs, Paragraph((note,))))

    def _definition(self, site: _Site) -> Iterator[Paragraph]:
        eta, terms = site.predictor, site.terms
        function = self._tidy(replace_nodes(terms.function, {PREDICTOR: eta}))
        words = "The log density of ", Ref(terms.variable), " has a term f that is not Gaussian, in one predictor:"
        equations = Equation(eta, self._tidy(terms.predictor)), Equation(Call("f", (eta,)), function)
        yield Paragraph(words, equations, "names")
        quadratic = site.slope * eta - site.precision * eta**2 / 2
        yield Paragraph(("A site takes its place:",), (Equation(Call("s", (eta,)), quadratic),), "names")

    def closing(self, presenters: Collection[Presenter]) -> Section:
        if not self._sites:
            return Section(("The evidence",), (Paragraph(("Every term is Gaussian, so one update is exact.",)),))
        paragraphs = [paragraph for site in self._sites for paragraph in self._matching(site)]
        shares = (site.terms.rows.times(log(site.sign("Z"))).expr for site in self._sites)
        whole, with_sites = (log(Call("p", (Call("data", ()),), given=given)) for given in ((), (Call("sites", ()),)))
        words = (
            "A sweep moves all the sites at once, part of the way if q swings, and then updates q (Minka, 2001). The "
            "evidence is that of the model with the sites, corrected by each tilted density's normaliser:"
        )
        evidence = Equation(whole, add(with_sites, *shares), relation="≈")
        return Section(("Matching moments",), (*paragraphs, Paragraph((words,), (evidence,))))

    def _matching(self, site: _Site) -> Iterator[Paragraph]:
        eta, predictor = site.predictor, site.terms.predictor
        mean, variance, normaliser, tilted_mean, tilted_variance = map(site.sign, "μvZab")
        moments = Names(self._averages).mean(predictor), Mean(deviation(predictor) * deviation(predictor))
        marginal = tuple(Definition(*pair) for pair in zip((mean, variance), map(self._tidy, moments), strict=True))
        yield Paragraph(("Under q, ", eta, " is normal with the mean and variance"), marginal, "update")
        tilt = exp(Call("f", (eta,)) - Call("s", (eta,)))
        tilted = (
            Equation(normaliser, Mean(tilt)),
            Equation(tilted_mean, Mean(mul(eta, tilt)) / normaliser),
            Equation(tilted_variance, Mean(mul((eta - tilted_mean) ** 2, tilt)) / normaliser),
        )
        words = "The tilted density has the true term in its site's place. Quadrature gives its normaliser and moments:"
        yield Paragraph((words,), tilted, "update")
        updates = (
            Equation(Call("new", (site.precision,)), site.precision + ONE / tilted_variance - ONE / variance),
            Equation(Call("new", (site.slope,)), site.slope + tilted_mean / tilted_variance - mean / variance),
        )
        yield Paragraph(("The site that would give q those moments has",), updates, "update")
