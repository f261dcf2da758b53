"""Layout, judged from the geometry by sampling points, which shares no code with the layout itself."""

import importlib
from collections import Counter
from contextlib import ExitStack
from functools import cache
from itertools import combinations, pairwise

import networkx as nx
import numpy as np
import pytest

import ppl
from ppl import examples
from ppl.render.diagram import draw


def lda():
    with ppl.Model("LDA") as model:
        topic, word, doc = ppl.Plate("topic", 20), ppl.Plate("word"), ppl.Plate("doc")
        with topic:
            beta = ppl.Dirichlet("beta", 0.01, over=word)
        with doc:
            theta = ppl.Dirichlet("theta", 0.1, over=topic)
        with ppl.Plate("token", within=doc):
            ppl.Categorical("w", beta[ppl.Categorical("z", theta)], observed=True)
    return model


def mixture():
    with ppl.Model("GMM") as model:
        n, d, k = ppl.Plate("n"), ppl.Plate("d", 2), ppl.Plate("k", 6)
        pi = ppl.Dirichlet("pi", 0.01, over=k)
        with k:
            lam = ppl.Wishart("Lambda", df=3, scale=1.0, over=d)
            mu = ppl.MvNormal("mu", [0.0, 1.0], precision=0.01 * lam, over=d)
        with n:
            z = ppl.Categorical("z", pi)
            ppl.MvNormal("x", mu[z], precision=lam[z], observed=True)
    return model


def factorization():
    with ppl.Model("MF") as model:
        user, item, factor = ppl.Plate("user"), ppl.Plate("item"), ppl.Plate("factor", 10)
        with factor:
            alpha = ppl.Gamma("alpha", 1e-3, rate=1e-3)
        with user, factor:
            u = ppl.Normal("u", 0.0, precision=alpha)
        with item, factor:
            v = ppl.Normal("v", 0.0, precision=1.0)
        tau = ppl.Gamma("tau", 1e-3, rate=1e-3)
        with user, item:
            ppl.Normal("rating", u @ v, precision=tau, observed=True)
    return model


def switching_regression():
    with ppl.Model("Switching regression") as model:
        k, group = ppl.Plate("k", 2), ppl.Plate("group")
        start, noise = ppl.Dirichlet("start", 1.0, over=k), ppl.Param("noise")
        with k:
            a, slope = ppl.Dirichlet("A", 1.0, over=k), ppl.Normal("slope_of_each_regime", 0.0, sd=1.0)
        with group:
            shift = ppl.Normal("shift", 0.0, sd=1.0)
        with ppl.Plate("t"):
            z = ppl.Chain("z", ppl.Categorical.dist(start), lambda prev: ppl.Categorical.dist(a[prev]))
            mean = ppl.Deterministic("mean", slope[z] * ppl.Data("x") + shift[ppl.Index("group", group)])
            ppl.Normal("y", mean, sd=noise, observed=True)
    return model


def from_table(rows):
    """A model from rows of a name, its plates and its parents. A name that starts with x is data."""
    with ppl.Model() as model:
        plates, totals = {name: ppl.Plate(name, 3) for _, names, _ in rows for name in names}, {}
        for name, names, parents in rows:
            with ExitStack() as stack:
                for plate in names:
                    stack.enter_context(plates[plate])
                mean = sum(totals[parent] for parent in parents)
                value = ppl.Data(name) if name.startswith("x") else ppl.Normal(name, mean, sd=1.0)
            totals[name] = ppl.sum(value, over=tuple(plates[plate] for plate in names))
    return model


def random_model(seed, count, plates=("n", "group", "k", "long name")):
    rng, rows = np.random.default_rng(seed), []
    kinds = [[plate for plate in plates if rng.random() < 1.4 / len(plates)] for _ in range(2 + count // 4)]
    for number in range(count):
        recent = [row[0] for row in rows[-8:]]
        name = f"{rng.choice(['x', 'x_known', 'mu', 'b', 'b', 'precision'])}{number}"
        rows.append((name, kinds[rng.integers(len(kinds))], rng.permutation(recent)[: rng.integers(1, 4)]))
    return from_table(rows)


def every_region(plates):
    regions = [region for size in range(len(plates) + 1) for region in combinations(plates, size)]
    return from_table([("v_" + "".join(region) + "0", region, []) for region in regions])


@cache
def drawn(make):
    model = make()
    return model, draw(model.graph)


def within(points, rect):
    return (rect[0] < points.real) & (points.real < rect[2]) & (rect[1] < points.imag) & (points.imag < rect[3])


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def contains(a, b):
    return a[0] < b[0] and a[1] < b[1] and b[2] < a[2] and b[3] < a[3]


def radius(points, disc):
    """1 on a node's outline, and less inside it."""
    offset = points - disc.centre
    return np.hypot(2 * offset.real / disc.node.width, 2 * offset.imag / disc.node.height)


def crossings(diagram):
    def side(a, b, c):
        return np.sign(round(((b - a).conjugate() * (c - a)).imag, 6))

    def cross(a, b, c, d):
        return side(a, b, c) * side(a, b, d) < 0 and side(c, d, a) * side(c, d, b) < 0

    lines = [list(pairwise(arrow.points)) for arrow in diagram.drawing.arrows]
    return sum(any(cross(*p, *q) for p in one for q in other) for one, other in combinations(lines, 2))


def check(model, diagram):
    check_against(model.to_networkx(), diagram)


def check_against(graph, diagram):
    drawing = diagram.drawing
    discs = {disc.node.name: disc for disc in drawing.discs}
    assert list(diagram.nodes) == list(graph)
    assert sorted(diagram.edges) == sorted(graph.edges)
    for name, plates in graph.nodes(data="plates"):
        centre = complex(*diagram.nodes[name])
        assert (centre.real * drawing.step[0], centre.imag * drawing.step[1]) == pytest.approx(
            (discs[name].centre.real, discs[name].centre.imag), abs=1e-6
        )
        holding = [plate for plate, boxes in diagram.boxes.items() for box in boxes if within(centre, box)]
        assert Counter(holding) == Counter(plates)
        for box in drawing.boxes:
            assert contains(box.rect, discs[name].rect) or not overlap(box.rect, discs[name].rect)
    assert all(contains(box.rect, box.label.rect) for box in drawing.boxes)
    parts = [*drawing.discs, *drawing.labels]
    assert not any(overlap(a.rect, b.rect) for a, b in combinations(parts, 2))
    for arrow in drawing.arrows:
        ends = [radius(arrow.points[0], discs[arrow.parent]), radius(arrow.points[-1], discs[arrow.child])]
        assert ends == pytest.approx([1, 1])
        path = np.concatenate([np.linspace(a, b, 2 + int(abs(b - a))) for a, b in pairwise(arrow.points)])
        assert min(radius(path, disc).min() for disc in drawing.discs) > 0.97
        assert not any(within(path, label.rect).any() for label in drawing.labels)


@pytest.mark.parametrize("make", [lda, mixture, factorization, switching_regression])
def test_a_textbook_model_is_drawn_cleanly(make):
    model, diagram = drawn(make)
    check(model, diagram)
    assert crossings(diagram) == 0
    assert all(len(boxes) == 1 for boxes in diagram.boxes.values())
    assert all(len(arrow.points) == 2 for arrow in diagram.drawing.arrows if arrow.parent != arrow.child)


def test_a_ragged_plate_nests_and_an_over_axis_is_no_plate():
    _, diagram = drawn(lda)
    assert set(diagram.plates) == {"doc", "token", "topic"}
    assert contains(diagram.plates["doc"], diagram.plates["token"])
    assert not overlap(diagram.plates["doc"], diagram.plates["topic"])
    (x0, y0), (x1, y1), (x2, y2) = (diagram.nodes[name] for name in ("theta", "z", "w"))
    assert x0 < x1 < x2 and y0 == y1 == y2


def test_crossing_plates_overlap_and_the_factors_stand_level():
    _, diagram = drawn(factorization)
    for one, other in combinations(diagram.plates.values(), 2):
        assert overlap(one, other) and not contains(one, other) and not contains(other, one)
    assert diagram.nodes["u"][1] == diagram.nodes["v"][1] > diagram.nodes["rating"][1]


def test_a_chain_has_a_loop_with_its_lag():
    _, diagram = drawn(switching_regression)
    assert [arrow.child for arrow in diagram.drawing.arrows if arrow.parent == arrow.child] == ["z"]
    assert "$t$${}-1$" in [label.text.latex for label in diagram.drawing.labels]


def test_distributions_are_written_clear_of_everything():
    model = switching_regression()
    diagram = draw(model.graph, distributions=True)
    check(model, diagram)
    written = Counter(label.text.latex for label in diagram.drawing.labels)
    assert (written["Dirichlet"], written["Normal"], written["Categorical"]) == (2, 3, 1)


def test_blocks_share_a_colour():
    diagram = draw(mixture().graph, blocks=[("mu", "Lambda"), ("z",)])
    fill = {disc.node.name: disc.node.fill for disc in diagram.drawing.discs}
    assert fill["mu"] == fill["Lambda"] and len(set(fill.values())) == 4
    assert diagram.nodes == drawn(mixture)[1].nodes


@pytest.mark.parametrize("name", [*examples.MAIN, *examples.GALLERY])
def test_every_example_is_drawn_rightly(name):
    model = importlib.import_module(f"ppl.examples.{name}").model()
    diagram = draw(model.graph)
    check(model, diagram)
    assert crossings(diagram) <= len(diagram.edges) // 4


@pytest.mark.parametrize(("plates", "whole"), [("abc", True), ("abcde", False)])
@pytest.mark.slow
def test_plates_that_cannot_all_be_rectangles_come_in_parts(plates, whole):
    model = every_region(plates)  # Five upright rectangles cannot make all 32 regions.
    diagram = draw(model.graph)
    check(model, diagram)
    assert (len(diagram.drawing.boxes) == len(plates)) is whole
    for box in diagram.drawing.boxes:
        assert ("part" in box.label.text.latex) == (len(diagram.boxes[box.plate]) > 1)


@pytest.mark.parametrize(
    ("seed", "count"), [*enumerate([1, 2, 4, 5, 6, 7, 8, 9, 10, 12, 16]), pytest.param(11, 30, marks=pytest.mark.slow)]
)
def test_a_random_model_is_drawn_rightly(seed, count):
    model = random_model(seed, count)
    diagram = draw(model.graph, distributions=seed % 3 == 0)
    check(model, diagram)
    assert crossings(diagram) <= len(diagram.edges) // 3


def test_edges_that_cannot_be_straight_go_around():
    names = "abcdefg"
    model = from_table([(name, [], names[:place]) for place, name in enumerate(names)])
    check(model, draw(model.graph, positions={name: (place % 4, place // 4) for place, name in enumerate(names)}))


@pytest.mark.slow
def test_two_hundred_variables_still_draw():
    model = random_model(0, 200)
    check(model, draw(model.graph))


def test_an_empty_model_is_an_empty_diagram():
    diagram = draw(ppl.Model().graph)
    assert (diagram.nodes, diagram.plates, diagram.edges) == ({}, {}, [])


def test_a_huge_model_is_refused():
    with pytest.raises(ppl.ModelError, match="has 401 variables, and a diagram holds at most 400"):
        draw(from_table([(f"x{number}", [], []) for number in range(401)]).graph)


@pytest.mark.parametrize(
    "positions",
    [
        {"w": (5, -2.5)},
        {"theta": (0, 0), "w": (1 / 3, -2), "beta": (3, 0.01)},
        {"theta": (0, 0), "beta": (1, 0), "z": (2, 0), "w": (3, 0)},  # Cuts a plate in two.
    ],
)
def test_pinned_nodes_stay_where_they_are_put(positions):
    model = lda()
    diagram = draw(model.graph, positions=positions)
    check(model, diagram)
    assert {name: diagram.nodes[name] for name in positions} == positions


@pytest.mark.parametrize("seed", range(6))
def test_any_pins_give_a_right_diagram(seed):
    model, rng = random_model(seed, 14), np.random.default_rng(seed)
    spots = np.transpose(divmod(rng.permutation(20)[:14], 5)) + rng.uniform(0, 0.4, (14, 2))
    diagram = draw(model.graph, distributions=True, positions=dict(zip(model.graph.variables, spots, strict=True)))
    check(model, diagram)
    assert np.array_equal(list(diagram.nodes.values()), spots)


def test_the_positions_of_one_diagram_can_pin_the_next():
    model, diagram = drawn(factorization)
    again = draw(model.graph, positions=diagram.nodes)
    check(model, again)
    assert again.drawing.step == diagram.drawing.step


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positions": {"thet": (0, 0)}}, "Did you mean 'theta'"),
        ({"positions": {"z": 1}}, "'z' must be two numbers"),
        ({"positions": {"z": ("1", "2")}}, "'z' must be two numbers"),
        ({"positions": {"z": (0, float("nan"))}}, "'z' must be two numbers"),
        ({"positions": {"z": (0, 1e9)}}, "within ±200"),
        ({"positions": [(0, 0)]}, "maps names to"),
        ({"positions": {"z": (0, 0), "w": (0, 0)}}, "'z' and 'w' within half a step"),
        ({"positions": {"z": (0, 0), "w": (0.01, 0)}}, "'z' and 'w' within half a step"),
    ],
)
def test_a_bad_option_is_explained(options, message):
    with pytest.raises(ppl.ModelError, match=message):
        draw(lda().graph, **options)


def graph_of(rows):
    """A graph from rows of a name, its plates and its parents."""
    graph = nx.DiGraph()
    for name, plates, parents in rows:
        graph.add_node(name, plates=plates.split())
        graph.add_edges_from((parent, name) for parent in parents.split(",") if parent)
    return graph


def test_a_chain_is_unrolled_into_even_columns():
    diagram = switching_regression().diagram(unroll=3, hide=["mean", "x", "group", "shift"])
    slope = "slope_of_each_regime"
    rows = [("start", "", ""), ("noise", "", ""), ("A", "k", ""), (slope, "k", "")]
    rows += [("z[1]", "", "start"), ("z[2]", "", "z[1],A"), ("z[3]", "", "z[2],A")]
    rows += [(f"y[{step}]", "", f"z[{step}],{slope},noise") for step in (1, 2, 3)]
    check_against(graph_of(rows), diagram)
    z, y = (np.array([diagram.nodes[f"{name}[{step}]"] for step in (1, 2, 3)]) for name in "zy")
    assert z[:, 0] == pytest.approx(y[:, 0]) and np.ptp(z[:, 1]) == np.ptp(y[:, 1]) == 0
    assert z[1, 0] - z[0, 0] == pytest.approx(z[2, 0] - z[1, 0]) and z[1, 0] > z[0, 0]
    assert r"$\cdots$" in [label.text.latex for label in diagram.drawing.writing]


def test_priors_are_dots_outside_the_plates():
    diagram = factorization().diagram(priors=True, hide="factor")
    rows = [("alpha prior", "", ""), ("alpha", "", "alpha prior"), ("u prior", "", ""), ("u", "user", "alpha,u prior")]
    rows += [("v prior", "", ""), ("v", "item", "v prior"), ("tau prior", "", ""), ("tau", "", "tau prior")]
    check_against(graph_of([*rows, ("rating", "user item", "u,v,tau")]), diagram)
    assert {"0.001, rate=0.001", "0", "0, precision=1"} <= {tag.text.runs[0].characters for tag in diagram.drawing.tags}


def test_a_priors_numbers_read_as_written_where_they_stand_for_a_matrix_or_a_ratio():
    with ppl.Model() as model:
        d = ppl.Plate("d", 2)
        ppl.Wishart("P", 10, scale=0.1, over=d)
        ppl.MvNormal("z", [1.0, 2.0], precision=1.0, over=d)
        ppl.Normal("s", 25, sd=25 / 3)
    tags = {tag.text.runs[0].characters for tag in model.diagram(priors=True).drawing.tags}
    assert tags == {"10, scale=0.1", "mean, precision=1", "25, sd=25/3"}


def test_a_tensor_decomposition_is_symmetric_and_its_core_has_its_own_boxes():
    rows = [row for a, i, p in ("aip", "bjq", "clr") for row in ((f"s_{a}", p, []), (a, i + p, [f"s_{a}"]))]
    model = from_table([*rows, ("g", "pqr", []), ("y", "ijl", ["a", "b", "c", "g"])])
    diagram = model.diagram()
    check(model, diagram)
    at = {name: complex(*place) - complex(*diagram.nodes["y"]) for name, place in diagram.nodes.items()}
    assert [at["a"], at["s_a"], at["b"].real] == pytest.approx([-at["c"].conjugate(), -at["s_c"].conjugate(), 0])
    assert crossings(diagram) == 0 and [len(diagram.boxes[plate]) for plate in "ijlpqr"] == [1, 1, 1, 2, 2, 2]


def test_many_inputs_stand_in_even_rows():
    slopes, inputs = [f"b{n}" for n in range(6)], [f"x{n}" for n in range(6)]
    model = from_table([*((b, "", []) for b in slopes), *((x, "n", []) for x in inputs), ("y", "n", slopes + inputs)])
    diagram = model.diagram()
    check(model, diagram)
    for row in (slopes, inputs):
        assert np.diff([diagram.nodes[name] for name in row], axis=0) == pytest.approx(np.tile([1, 0], (5, 1)))
    assert all(len(arrow.points) == 2 for arrow in diagram.drawing.arrows)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"hide": ["zz"]}, "names 'zz'"), ({"hide": 3}, "names 3"), ({"unroll": True}, "2 to 20"), ({"unroll": 21}, "21")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ppl.ModelError, match=message):
        switching_regression().diagram(**options)
