"""Small models that each call for a rule of the planner, in several spellings, with gaps and weights."""

from types import SimpleNamespace

import numpy as np
from scipy import sparse

import ppl
from ppl import Bernoulli, Beta, Categorical, Data, Dirichlet, Gamma, Index, Normal, Plate


def subject(declare, *arguments, seed=0, **sizes):
    """The model, its data and the options of its fit, as the general checks take them."""
    with ppl.Model() as model:
        data = declare(np.random.default_rng(seed), *arguments, **sizes)
    options = {"weights": data.pop("weights")} if "weights" in data else {}
    return SimpleNamespace(declare=lambda _: model, model=model, data=data, options=options)


def with_gaps(rng, values):
    return np.where(rng.random(values.shape) < 0.2, np.nan, values)


def ancestry(rng, *features, people=9, loci=12):
    """Each copy of a locus comes from one of a person's ancestral populations."""
    k, locus, person = Plate("k", 3), Plate("locus"), Plate("person")
    allele = Plate("allele", 3) if "alleles" in features else None
    with k, locus:
        table = Dirichlet("rate", 1.0, over=allele) if allele else Beta("rate", 1.0, 1.0)
    with person:
        share = Dirichlet("share", 0.5, over=k)
    with person, locus, Plate("copy", 2):
        z = Categorical("z", share)
        (Categorical if allele else Bernoulli)("g", table[z], observed=True)
    g = rng.integers(3 if allele else 2, size=(people, loci, 2)).astype(float)
    data = {"g": with_gaps(rng, g) if "gaps" in features else g}
    return data | ({"weights": {"person": rng.integers(1, 4, people)}} if "weights" in features else {})


def authored_topics(rng, *features, docs=8, length=9, authors=4, topics=3, words=7):
    """Each token picks one of its document's authors, and then one of that author's topics."""
    topic, word, author = Plate("topic", topics), Plate("word", words), Plate("author", authors)
    with topic:
        usage = Dirichlet("usage", 0.5, over=word)
    with author:
        interest = Dirichlet("interest", 0.5, over=topic)
    with Plate("doc") as doc:
        credit = Dirichlet("credit", 0.5, over=author) if "learned credit" in features else Data("credit", over=author)
        with Plate("token", within=doc):
            Categorical("w", usage[Categorical("z", interest[Categorical("by", credit)])], observed=True)
    data = {"w": [rng.integers(words, size=length + d % 3).tolist() for d in range(docs)]}
    known = rng.dirichlet(np.ones(authors), docs) * (1 - np.eye(authors)[np.arange(docs) % authors])
    data |= {} if "learned credit" in features else {"credit": known / known.sum(1, keepdims=True)}
    return data | ({"weights": {"doc": rng.integers(1, 4, docs)}} if "weights" in features else {})


def scored_topics(rng, *features, docs=8, length=6):
    """A document's score depends on the mean of its tokens' topics."""
    topic, word, tau = Plate("topic", 3), Plate("word", 7), Gamma("tau", 2.0, rate=2.0)
    with topic:
        usage, slope = Dirichlet("usage", 0.5, over=word), Normal("slope", 0.0, sd=1.0)
    with Plate("doc") as doc:
        share = Dirichlet("share", 0.5, over=topic)
        with Plate("token", within=doc) as token:
            z = Categorical("z", share)
            Categorical("w", usage[z], observed=True)
        Normal("score", ppl.sum(slope[z], over=token) / token.size, precision=tau, observed=True)
    score = rng.normal(size=docs)
    data = {"w": [rng.integers(7, size=length + d % 3).tolist() for d in range(docs)]}
    data["score"] = with_gaps(rng, score) if "gaps" in features else score
    return data | ({"weights": {"doc": rng.integers(1, 4, docs)}} if "weights" in features else {})


def topics_by_period(rng, *features, docs=8, length=6):
    """Each period has its own words for a topic, so a token reads one table through two maps."""
    topic, word, period = Plate("topic", 3), Plate("word", 7), Plate("period", 2)
    with topic, period:
        if "logits" in features:
            with word:
                usage = Normal("usage", 0.0, sd=1.0)
        else:
            usage = Dirichlet("usage", 0.5, over=word)
    with Plate("doc") as doc:
        share, when = Dirichlet("share", 0.5, over=topic), Index("when", period)
        with Plate("token", within=doc):
            own = usage[Categorical("z", share), when]
            Categorical("w", **{"logits" if "logits" in features else "p": own}, over=word, observed=True)
    data = {"w": [rng.integers(7, size=length + d % 3).tolist() for d in range(docs)], "when": np.arange(docs) % 2}
    return data | ({"weights": {"doc": rng.integers(1, 4, docs)}} if "weights" in features else {})


def sparse_factors(rng, *features, rows=7, columns=11, rank=3):
    """Each loading is a switch times a slab."""
    n, d, k = Plate("n"), Plate("d"), Plate("k", rank)
    with d:
        tau = Gamma("tau", 2.0, rate=2.0)
        offset = Normal("offset", 0.0, sd=1.0) if "offset" in features else 0.0
        with k:
            loading = Bernoulli("on", 0.4) * Normal("slab", 0.0, sd=1.0)
    with n, k:
        z = Normal("z", 0.0, sd=1.0)
    with n, d:
        Normal("y", offset + loading @ z, precision=tau, observed=True)
    y = rng.normal(size=(rows, 2)) @ rng.normal(size=(2, columns)) + rng.normal(size=(rows, columns))
    data = {"y": with_gaps(rng, y) if "gaps" in features else y}
    return data | ({"weights": {"n": rng.integers(1, 4, rows)}} if "weights" in features else {})


def few_effects(rng, *features, rows=9, inputs=6):
    """Each effect picks one of the inputs."""
    effect, p = Plate("effect", 3), Plate("p", inputs)
    precision = Gamma("tau", 2.0, rate=2.0) if "noise" in features else 1.0
    with effect:
        which, size = Categorical("which", 1 / inputs, over=p), Normal("size", 0.0, sd=1.0)
    with Plate("n"):
        Normal("y", ppl.sum(size * Data("x", over=p)[which], over=effect), precision=precision, observed=True)
    x = rng.normal(size=(rows, inputs))
    y = 2 * x[:, 1] + rng.normal(size=rows)
    return {"x": x, "y": with_gaps(rng, y) if "gaps" in features else y}


def core_tensor(rng, *features, sizes=(5, 4, 6), rank=2):
    """A small core, multiplied along each mode by that mode's factors."""
    modes, ranks, sides = [Plate(name) for name in "ijl"], [Plate(name, rank) for name in "pqr"], []
    for name, mode, own in zip("abc", modes, ranks, strict=True):
        with mode, own:
            sides.append(Normal(name, 0.0, sd=1.0))
    with ranks[0], ranks[1], ranks[2]:
        core = Normal("core", 0.0, sd=1.0)
    tau = Gamma("tau", 2.0, rate=2.0)
    with modes[0], modes[1], modes[2]:
        Normal("y", ((core @ sides[0]) @ sides[1]) @ sides[2], precision=tau, observed=True)
    y = 3 * np.einsum("i,j,l->ijl", *(rng.normal(size=size) for size in sizes)) + rng.normal(size=sizes)
    return {"y": with_gaps(rng, y) if "gaps" in features else y}


def network(rng, *features, nodes=14, degree=3):
    """Counts of edges, whose rates depend on the groups and the degrees of both ends."""
    node, k = Plate("node", nodes), Plate("k", 2)
    with k, Plate("l", like=k):
        rate = Gamma("rate", 1.0, rate=1.0)
    with node:
        z, sends, gets = Categorical("z", 0.5, over=k), Gamma("sends", 2.0, rate=2.0), Gamma("gets", 2.0, rate=2.0)
    with node, Plate("other", like=node) as other:
        ppl.Poisson("edges", sends * gets[other] * rate[z, z[other]], observed=True)
    ends = np.c_[rng.integers(nodes, size=(2, degree * nodes)), [[0, 3], [0, 3]]]
    return {"edges": sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(nodes, nodes))}


def ratings(rng, *features, users=9, items=6, count=60, rank=8):
    """A product of factors that rows pick from two plates."""
    user, item, k, tau = Plate("user", users), Plate("item", items), Plate("k", rank), Gamma("tau", 2.0, rate=2.0)
    sides = []
    for name, plate in (("u", user), ("v", item)):
        with plate:
            bias = Normal(f"bias_{name}", 0.0, sd=1.0) if "biases" in features else None
        outer, inner = (k, plate) if "factors outside" in features else (plate, k)
        with outer, inner:
            sides.append((bias, Normal(name, 0.3, sd=1.0)))
    (a, u), (b, v) = sides
    with Plate("n"):
        i, j = Index("i", user), Index("j", item)
        Normal("y", u[i] @ v[j] + (a[i] + b[j] if "biases" in features else 0.0), precision=tau, observed=True)
    i, j = np.arange(count) % users, rng.permutation(count) % items
    y = 2 * rng.normal(size=users)[i] * rng.normal(size=items)[j] + rng.normal(size=count)
    data = {"i": i, "j": j, "y": with_gaps(rng, y) if "gaps" in features else y}
    return data | ({"weights": {"n": rng.integers(1, 4, count)}} if "weights" in features else {})


def listed_cells(rng, *features, side=5, count=60, rank=3):
    """A CP decomposition of some cells of a tensor, in which each row picks from three plates."""
    k, plates = Plate("k", rank), {name: Plate(name, side) for name in "abc"}
    factors, tau = {}, Gamma("tau", 2.0, rate=2.0)
    for name, plate in plates.items():
        with plate, k:
            factors[name] = (
                Gamma(f"of_{name}", 2.0, rate=2.0) if "counts" in features else Normal(f"of_{name}", 0.7, sd=1.0)
            )
    with Plate("n"):
        a, b, c = (factors[name][Index(f"at_{name}", plate)] for name, plate in plates.items())
        mean = ppl.sum(a * b * c, over=k)
        ppl.Poisson("y", mean, observed=True) if "counts" in features else Normal(
            "y", mean, precision=tau, observed=True
        )
    y = rng.poisson(3.0, count).astype(float)
    data = {f"at_{name}": rng.permutation(count) % side for name in plates}
    data["y"] = with_gaps(rng, y) if "gaps" in features else y
    return data | ({"weights": {"n": rng.integers(1, 4, count)}} if "weights" in features else {})


def clusters_with_gaps(rng, *features, rows=30):
    """A mixture with a precision for each column, in which single entries are missing."""
    k, d = Plate("k", 3), Plate("d")
    with k, d:
        mean, precision = Normal("mean", 0.0, sd=1e7), Gamma("precision", 2.0, rate=2.0)
    pi = Dirichlet("pi", 1.0, over=k)
    with Plate("n"):
        z = Categorical("z", pi)
        with d:
            Normal("x", mean[z], precision=precision[z], observed=True)
    centres = np.array([0, 4, 1e5 if "far apart" in features else -4])
    data = {"x": with_gaps(rng, rng.normal(centres[np.arange(rows) % 3, None], 1, (rows, 4)))}
    return data | ({"weights": {"n": rng.integers(1, 4, rows)}} if "weights" in features else {})


def two_way_groups(rng, *features, rows=7, columns=6):
    """Rows and columns each have a group, and a binary cell depends on both."""
    k, m, row, column = Plate("k", 2), Plate("m", 3), Plate("row"), Plate("column")
    with k, m:
        chance = Beta("chance", 1.0, 1.0)
    with row:
        z = Categorical("z", 1 / 2, over=k)
    with column:
        w = Categorical("w", 1 / 3, over=m)
    with row, column:
        Bernoulli("x", chance[z, w], observed=True)
    x = rng.integers(2, size=(rows, columns)).astype(float)
    data = {"x": with_gaps(rng, x) if "gaps" in features else x}
    return data | ({"weights": {"row": rng.integers(1, 4, rows)}} if "weights" in features else {})


def listed_pairs(rng, *features, nodes=5, count=40):
    """A long table of pairs of nodes. Each end picks a role, for each pair or else once."""
    node, k = Plate("node", nodes), Plate("k", 2)
    with k, Plate("l", like=k):
        chance = Beta("chance", 1.0, 1.0)
    with node:
        share = Dirichlet("share", 0.5, over=k)
        role = Categorical("role", share) if "once" in features else None
    with Plate("pair"):
        i, j = Index("i", node), Index("j", node)
        sender = role[i] if "once" in features else Categorical("sender", share[i])
        Bernoulli("edge", chance[sender, Categorical("receiver", share[j])], observed=True)
    edge = rng.integers(2, size=count).astype(float)
    data = {"i": rng.integers(nodes, size=count), "j": rng.integers(nodes, size=count)}
    data["edge"] = with_gaps(rng, edge) if "gaps" in features else edge
    return data | ({"weights": {"pair": rng.integers(1, 4, count)}} if "weights" in features else {})


def votes(rng, *features, items=6, raters=3, count=50):
    """A long table of the labels that raters gave to items."""
    item, rater, k, label = Plate("item", items), Plate("rater", raters), Plate("k", 2), Plate("label", 3)
    with rater, k:
        confusion = Dirichlet("confusion", 1.0, over=label)
    with item:
        truth = Categorical("truth", 0.5, over=k)
    with Plate("vote"):
        Categorical("said", confusion[Index("by", rater), truth[Index("on", item)]], observed=True)
    data = {name: rng.integers(size, size=count) for name, size in {"said": 3, "by": raters, "on": items}.items()}
    return data | ({"weights": {"vote": rng.integers(1, 4, count)}} if "weights" in features else {})


def mixture_emissions(rng, *features, steps=5, states=2, components=3):
    """A hidden Markov model in which each state emits from a mixture of its own."""
    k, c = Plate("k", states), Plate("c", components)
    with k:
        moves, share = Dirichlet("moves", 1.0, over=k), Dirichlet("share", 1.0, over=c)
        with c:
            mean = Normal("mean", 0.0, sd=2.0)
    with Plate("t", within=Plate("run") if "ragged" in features else None):
        z = ppl.Chain("z", Categorical.dist(1 / states, over=k), lambda last: Categorical.dist(moves[last]))
        Normal("y", mean[z, Categorical("pick", share[z])], sd=1.0, observed=True)
    y = 2 * rng.normal(size=steps)
    return {"y": [y[:2].tolist(), y[2:].tolist()] if "ragged" in features else y}


def pairwise_inputs(rng, *features, rows=9, inputs=4, rank=2):
    """A factorization machine: each pair of inputs has the dot product of two vectors as its coefficient."""
    p, k = Plate("p", inputs), Plate("k", rank)
    with p, k:
        v = Normal("v", 0.3, sd=1.0)
    with Plate("n"):
        x = Data("x", over=p)
        Normal("y", ppl.sum((x @ v) ** 2 - x**2 @ v**2, over=k) / 2, sd=1.0, observed=True)
    return {"x": rng.normal(size=(rows, inputs)), "y": rng.normal(size=rows)}
