"""What the printed equations of every kind of chain share: a step's previous value, and a pass each way."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ppl.blocks.base.chain import ChainBlock, Timeline
from ppl.conjugacy.unknown import Unknown
from ppl.ir.nodes import Delta, Expr, Ref, add, mul, terms_of, total
from ppl.ir.rewrite import substitute
from ppl.render.derivation.document import Equation, Paragraph
from ppl.render.derivation.presenter import Presenter


@dataclass(frozen=True)
class ChainPresenter(Presenter):
    """The printed equations that every kind of chain has."""

    block: ChainBlock[Any]

    @property
    def lagged(self) -> Mapping[str, str]:
        return self.block.timeline.lagged

    def over_steps(self, each: Expr) -> Expr:
        """The sum over the steps of one member of the block, which is one sequence if the chain is ragged."""
        timeline = self.block.timeline
        parent = Ref(timeline.along.plate, (timeline.along,), "parent")
        own = [Delta(timeline.parent, parent)] if timeline.parent and timeline.parent in self.block.batch_axes else []
        return add(*(total(mul(*own, term), [timeline.along]) for term in terms_of(each)))


def step_back(expr: Expr, timeline: Timeline) -> Expr:
    return substitute(expr, {timeline.along: Ref(timeline.along.plate, (timeline.along,), "previous")})


def recursions(name: str, forward: list[Equation], back: list[Equation]) -> list[Paragraph]:
    return [
        Paragraph((f"{name} goes forward, taking in one step at a time,",), tuple(forward), "forward"),
        Paragraph(("and then back:",), tuple(back), "back"),
    ]


def step_value(unknown: Unknown, timeline: Timeline) -> Expr:
    """A variable of one step, which may be a previous value."""
    current = {lagged: name for name, lagged in timeline.lagged.items()}
    if unknown.name not in current:
        return unknown.ref
    return step_back(step_value(replace(unknown, name=current[unknown.name]), timeline), timeline)
