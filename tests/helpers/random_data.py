"""Data for a random program: flat arrays for the twin, and the same in the forms that users give."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from helpers.twin import World
from scipy import sparse


@dataclass
class Subject:
    """A program with its data."""

    text: str
    declare: Callable
    """Runs the program in a reading of the language, and gives the model."""
    world: World
    data: dict
    options: dict = field(default_factory=dict)

    def __repr__(self):
        return f"{self.text}\ndata = {self.data}\noptions = {self.options}"


@dataclass
class Declared:
    name: str
    call: str
    sort: str | None
    plates: tuple
    over: tuple
    observed: bool
    latents: set

    @property
    def is_member(self):
        return self.sort in ("Index", "Categorical")

    @property
    def axes(self):
        """A ragged plate and its parent are one."""
        inner = {"t": "g", "u": "t"}
        batch_axes = tuple(plate for plate in self.plates if plate not in map(inner.get, self.plates))
        return batch_axes + (() if self.is_member else self.over)


def _values(variable, sizes, rng):
    shape = tuple(sizes[plate] for plate in variable.axes)
    if variable.is_member:
        return rng.integers(sizes[variable.over[0]], size=shape).astype(float)
    if variable.sort in ("matrix", "Wishart", "InverseWishart"):
        root = rng.normal(size=shape).round(1)
        return root @ root.swapaxes(-1, -2) / 2 + np.eye(shape[-1])
    if variable.sort in ("probabilities", "Dirichlet"):
        return rng.dirichlet(np.full(shape[-1], 3.0), shape[:-1])
    if variable.sort in ("flag", "Bernoulli", "Poisson", "NegativeBinomial", "Binomial", "Multinomial"):
        return rng.integers(2 if variable.sort in ("flag", "Bernoulli") else 5, size=shape).astype(float)
    ranges = {"shape": (1, 3), "Beta": (0.1, 0.9), "real": (-2, 2), "number": (-2, 2)}
    low, high = ranges.get(variable.sort, (0.3, 3))
    return rng.uniform(low, high, shape).round(2)


def _with_gaps(values, variable, rng):
    """Whole values go missing, or single entries of a Gaussian vector. Something is always left."""
    whole = 0 if variable.is_member or (variable.call == "MvNormal" and rng.random() < 0.6) else len(variable.over)
    gaps = np.array(rng.random(values.shape[: values.ndim - whole]) < 0.35)
    gaps.flat[rng.integers(gaps.size)] = False
    return np.where(gaps[(..., *[None] * whole)], np.nan, values)


def _nested(values, plates, within, parents, sizes, chosen=()):
    """Lists of lists, with one level for each open plate."""
    if len(chosen) == len(plates):
        inner = [code for plate, code in zip(plates, chosen, strict=True) if plate not in map(within.get, plates)]
        return np.asarray(values[tuple(inner)]).tolist()
    plate = plates[len(chosen)]
    members = range(sizes[plate])
    members = [m for m in members if not within[plate] or parents[plate][m] == chosen[plates.index(within[plate])]]
    return [_nested(values, plates, within, parents, sizes, (*chosen, member)) for member in members]


def _as_given(values, variable, labels):
    if not variable.is_member:
        return values
    members = labels if variable.over == ("named",) else range(100)
    return np.vectorize(lambda code: None if np.isnan(code) else members[int(code)], otypes=[object])(values)


def dress(source, writer, within, labels, seed):
    rng, sizes, names = np.random.default_rng(seed), dict(writer.sizes), writer.plate_names
    given = [v for v in writer.variables.values() if v.observed or v.call in ("Data", "Index")]
    observed = [variable for variable in given if variable.observed]
    if len(observed) > 1 and rng.random() < 0.15:
        left_out = observed[rng.integers(len(observed))]
        given.remove(left_out) if "t" not in left_out.plates else None
    parents = {plate: np.sort(rng.integers(sizes[up], size=sizes[plate])) for plate, up in within.items() if up}
    on_rows = [variable for variable in given if "t" in variable.plates]
    counted = len(on_rows) == 1 and on_rows[0].call == "Categorical" and on_rows[0].plates == ("g", "t")
    counted = counted and "t" not in writer.unweighable and "u" not in within
    weighable = [plate for plate in ("n", "g", "t", "h") if plate in within and plate not in writer.unweighable]
    weights = {plate: rng.choice([1.0, 2.0, 3.0, 0.5], sizes[plate]) for plate in weighable if rng.random() < 0.2}
    arrays, data, counts = {}, {}, {}
    if counted:
        matrix = rng.integers(4, size=(sizes["g"], sizes[on_rows[0].over[0]]))
        matrix[0, 0] += 1
        parents["t"], codes = matrix.nonzero()
        sizes["t"], counts["t"] = len(codes), matrix[matrix > 0]
        arrays[on_rows[0].name], data[on_rows[0].name] = codes.astype(float), sparse.csr_array(matrix)
        weights.pop("t", None)
    elif "t" in within and "u" not in within and not writer.awkward and rng.random() < 0.5:
        data[names["g"]] = parents["t"] = rng.permutation(parents["t"])
    elif "t" in within:
        lineage = ("g", "t", "u")[: 1 + len(parents)]
        source += f"\n    with {', '.join(lineage)}: ppl.Data('rows')"
        data["rows"] = _nested(np.zeros(sizes[lineage[-1]]), lineage, within, parents, sizes)
    for variable in (variable for variable in given if variable.name not in arrays):
        values = _values(variable, sizes, rng)
        has_gaps = variable.observed and rng.random() < 0.35
        arrays[variable.name] = values = _with_gaps(values, variable, rng) if has_gaps else values
        data[variable.name] = _as_given(values, variable, labels)
        if "rows" in data and variable.plates[:2] == ("g", "t"):
            data[variable.name] = _nested(data[variable.name], variable.plates, within, parents, sizes)
        if variable.call == "Poisson" and variable.plates == ("g", "h") and not has_gaps:
            data[variable.name] = sparse.csr_array(values)

    def renamed(by_plate):
        return {names[plate]: value for plate, value in by_plate.items()}

    def declare(language):
        exec(source, scope := {"ppl": language})
        return scope["model"]

    world = World(renamed(sizes), arrays, renamed(parents), renamed(weights | counts))
    return Subject(source, declare, world, data, {"weights": renamed(weights), **writer.options()})
