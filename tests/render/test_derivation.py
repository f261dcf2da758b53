"""How a derivation reads, in each format."""

import re
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
from helpers import paper_models as papers
from helpers.derivation_cases import CASES, after_one_sweep, mixed_effects, sticks, supervised_topics

import ppl
from ppl.examples import gmm, lda, mf
from ppl.ir.nodes import Axis, Delta, Ref, mul, total
from ppl.render.derivation.algebra import Algebra
from ppl.render.derivation.formulas import Printer
from ppl.render.derivation.matrices import NoMatrixForm
from ppl.render.derivation.notation import Notation
from ppl.render.derivation.writers import updates_as_text

HOSTILE = ["a:b", 'x"y', "lambda", "$_%", "<b>", "平均", "two\nlines", "#{\\", "^~&"]


def lines(model):
    return [line.strip() for line in str(model.derive()).splitlines()]


def updates(model):
    """As the code generator is given them."""
    found = updates_as_text(model.derive()._document)
    return {name: [line.strip() for line in text.splitlines()] for name, text in found.items()}


@cache
def derivations():
    made = (case(np.random.default_rng(0)) for case in CASES)
    return [model.derive(data, **options) for model, data, options in made]


def hostile():
    with ppl.Model("$_% <b>\n平均") as model:
        rows, states, columns = ppl.Plate("a:b"), ppl.Plate("$", 2), ppl.Plate("平均", ["%", "_"])
        z_name, x_name, pi_name, *names = HOSTILE
        pi = ppl.Dirichlet(pi_name, 1.0, over=states)
        with states, columns:
            means = [ppl.Normal(name, 0.0, sd=1.0) for name in names]
        with rows:
            z = ppl.Categorical(z_name, pi)
            ppl.Normal(x_name, sum(mean[z, "%"] for mean in means), sd=1.0, observed=True)
    return model


def test_topics_read_like_the_paper():
    assert updates(lda.model()) == {
        "z": ["r[d,n,k] ∝ exp{E[log β[k,w[d,n]]] + E[log θ[d,k]]}"],
        "beta": ["α_β[k,v] = 0.01 + ∑_{d,n: w[d,n] = v} r[d,n,k]"],
        "theta": ["α_θ[d,k] = 0.1 + ∑_n r[d,n,k]"],
    }
    assert "E[log θ[d,k]] = ψ(α_θ[d,k]) − ψ(∑_{k′} α_θ[d,k′])" in lines(lda.model())
    assert "w[d,n] ~ Categorical(β[z[d,n]])" in lines(lda.model())


def test_the_mixture_reads_like_the_book():
    assert updates(gmm.model()) == {
        "z": ["r[n,k] ∝ exp{E[log π[k]] + ½ E[log|Λ[k]|] − ½ E[(x[n] − μ[k])ᵀ Λ[k] (x[n] − μ[k])]}"],
        "Lambda, mu": [
            "N[k] = ∑_n r[n,k]",
            "β[k] = 0.01 + N[k]",
            "m[k] = 1/β[k] ∑_n r[n,k] x[n]",
            "ν[k] = 1 + D + N[k]",
            "W[k]⁻¹ = I + 0.01 m[k] m[k]ᵀ + ∑_n r[n,k] (x[n] − m[k]) (x[n] − m[k])ᵀ",
        ],
        "pi": ["α[k] = 0.01 + N[k]"],
    }
    distance = "E[(x[n] − μ[k])ᵀ Λ[k] (x[n] − μ[k])] = D/β[k] + ν[k] (x[n] − m[k])ᵀ W[k] (x[n] − m[k])"
    assert distance in lines(gmm.model())


def fragment(case, **options):
    model, data, choices = case(np.random.default_rng(0))
    text = model.derive(data, **choices).text(updates_only=True, **options)
    return " ".join(re.sub(r"  \(\d+\)$", "", text, flags=re.MULTILINE).split())


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (sticks, "a_π[k] = 1 + N[k] for k < K b_π[k] = E[α] + ∑_{k′ > k} N[k′] for k < K"),
        (papers.latent_features, "− 4 ∑_{k′ ≠ k} r[n,k′] E[A[k,d] A[k′,d]]"),
        (supervised_topics, "r[d,n,k]/N[d]² (1[k = k′] + ∑_{n′ ≠ n} r[d,n′,k′])"),
        (mixed_effects, "x̃[n,t] = 1[t = level] + 1[t = slope] x[n]"),
        (papers.latent_features, "S⁻¹ = 0.25 I + 4 ∑_n E[z[n] z[n]ᵀ]"),
        (papers.matrix_factorization, "m_u[i] = E[τ] S_u[i] ∑_j o[i,j] y[i,j] E[v[j]]"),
        (papers.matrix_factorization, "The equations for v are those for u, after exchanging u with v and i with j."),
        (papers.parafac, "E[c[k] c[k]ᵀ]) ∘ ∑_j E[b[j] b[j]ᵀ]"),
        (papers.tensor_with_a_core, "f[i,j,d] = a[i]ᵀ g[·,·,d] b[j]"),
        (papers.logistic_normal_topics, "q(η[d]) = Normal(m[d], covariance = S[d]), with S[d]⁻¹ = E[Λ] + N[d] A"),
        (papers.blocks_without_loops, "r[n,k] ∝ exp{E[log π[k]] + ∑_{"),
        (papers.pairwise_interactions, "∑_{p′′ ∉ {p,p′}} x[n,p′′] E[v[p′′]]"),
        (papers.sparse_deviations, "S[l]⁻¹ = diag_v(E[1/τ[l,v]]) + "),
    ],
)
def test_an_update_reads_as_its_paper_has_it(case, expected):
    assert expected in fragment(case)


def test_a_covariance_leaves_out_a_known_offset():
    text = str(papers.sparse_deviations(np.random.default_rng(0))[0].derive())
    assert set(re.findall(r"Cov\[(.)", text)) == {"η"}


def test_no_size_looks_like_an_expectation():
    with ppl.Model() as model:
        tau = ppl.Gamma("tau", 1.0, rate=1.0)
        with ppl.Plate("e"):
            ppl.Normal("x", 0.0, precision=tau, observed=True)
    assert "a = 1 + ½ |e|" in lines(model)


def test_a_fit_that_was_saved_without_its_rows_rules_no_coincidence_out(tmp_path):
    fit = after_one_sweep(papers.blocks_without_loops)
    fit.save(tmp_path / "fit.ppl", data=False)
    assert "take it that o[n,n] = 0" in str(fit.derivation)
    assert "o[n,n] (y[n,n] E[log B[k,k]]" in str(ppl.load(tmp_path / "fit.ppl").derivation)


def test_symbols_give_the_books_equations_with_each_value_once():
    chosen = {"mu.mean": "m_0", "q(z)": "gamma", "k": "j"}
    text = " ".join(gmm.model().derive().text(updates_only=True, symbols=chosen).split())
    assert "m[j] = 1/β[j] (m₀ β₀ 𝟏 + ∑_n γ[n,j] x[n])" in text and "ν[j] = ν₀ + N[j]" in text
    assert text.startswith("The numbers in the priors are α₀ = 0.01, ν₀ = D + 1, W₀ = I, m₀ = 0 and β₀ = 0.01.")
    assert text.count("0.01") == 2


@pytest.mark.parametrize(
    ("symbols", "message"),
    [({"kk": "j"}, "Did you mean 'k'"), ({"k": "x"}, "two things"), ({"k": 3}, "takes names"), ("yes", "or a mapping")],
)
def test_wrong_symbols_are_refused(symbols, message):
    with pytest.raises(ppl.Error, match=message):
        gmm.model().derive().latex(symbols=symbols)


def test_a_fragment_numbers_each_equation_once_in_every_format():
    derivation = gmm.model().derive()
    text, markdown, latex = (
        each(updates_only=True) for each in (derivation.text, derivation.markdown, derivation.latex)
    )
    assert (
        re.findall(r" \((\d+)\)$", text, re.MULTILINE)
        == re.findall(r"tag\{(\d+)", markdown)
        == list(map(str, range(1, 11)))
    )
    assert latex.count(r"\begin{align}") + latex.count("\\\\\n") - latex.count(r"\notag") == 10
    assert "documentclass" not in latex and "ELBO" not in text


def test_a_sum_through_an_index_is_written_with_its_condition():
    expected = "P_(u,u)[i] = diag(E[α_u]) + E[τ] ∑_{c: user[c] = i} E[v[item[c]] v[item[c]]ᵀ]"
    assert expected in updates(mf.model())["a, u"]


def test_a_parameter_of_q_never_looks_like_a_variable():
    """The model has its own a, b and m_u."""
    assert updates(mf.model())["tau"][0] == "ã_τ = 0.001 + ½ C"
    assert "E[u[i]] = m̃_u[i]" in lines(mf.model())


def test_it_says_why_blocks_are_joined_and_split():
    text = " ".join(lines(mf.model()))
    assert "It joins a with u and b with v, because" in text
    assert "It splits (a, u) from (b, v), because they multiply each other." in text


def test_a_point_estimate_is_the_mode_of_the_same_update():
    text = str(gmm.model(concentration=2).derive(point=["pi"]))
    assert "α[k] = 2 + N[k]" in text
    assert "π[k] = (α[k] − 1)/(∑_{k′} α[k′] − K)" in text
    assert "r[n,k] ∝ exp{log π[k] + " in text


def test_the_source_carries_the_equations():
    assert "α_θ[d,k] = 0.1 + ∑_n r[d,n,k]" in lda.model().derive().source()


def test_nothing_is_worked_out_until_it_is_printed(monkeypatch):
    monkeypatch.setattr("ppl.api.derivation.compose", None)
    blocks = gmm.model().derive().blocks
    assert {block.variables: block.family for block in blocks}[("Lambda", "mu")] == "Normal-Wishart"


ROW, MID, COLUMN = Axis("i"), Axis("j"), Axis("k")
A, B, X, Y = Ref("A", (ROW, MID)), Ref("B", (MID, COLUMN)), Ref("x", (ROW,)), Ref("y", (MID,))


def printed(expr, hidden):
    with ppl.Model() as model:
        i, j, k = map(ppl.Plate, "ijk")
        for name, over in {"A": (i, j), "B": (j, k), "C": (i, j), "x": i, "y": j}.items():
            ppl.Data(name, over=over)
    notation = Notation(Algebra(model.graph, frozenset("ijk")), [], {})
    return Printer(notation).opening(expr.axes)[0].show(expr, hidden).text


@pytest.mark.parametrize(
    ("expr", "hidden", "expected"),
    [
        (total(A * Y, [MID]), (ROW,), "A y"),
        (total(A * X, [ROW]), (MID,), "Aᵀ x"),
        (total(A * B, [MID]), (ROW, COLUMN), "A B"),
        (total(A * B, [MID]), (COLUMN, ROW), "Bᵀ Aᵀ"),
        (total(X * A * Y, [ROW, MID]), (), "xᵀ A y"),
        (total(A * Y * B, [MID]), (ROW, COLUMN), "A diag(y) B"),
        (X * Y, (MID, ROW), "y xᵀ"),
        (total(A * Ref("C", (ROW, MID)), [ROW, MID]), (), "tr(A Cᵀ)"),
        (mul(2, Delta(ROW, Axis("i", 1))), (ROW, Axis("i", 1)), "2 𝐈"),
        (total(A * Ref("C", (ROW, MID)) * B, [MID]), (ROW, COLUMN), "∑_j (A[·,j] ∘ C[·,j]) B[j]ᵀ"),
        (A * Ref("C", (ROW, MID)), (ROW, MID), "A ∘ C"),
        (A * Ref("C", (ROW, MID)) * X, (ROW, MID), None),
    ],
)
def test_matrix_notation_keeps_the_meaning_of_the_indices(expr, hidden, expected):
    if expected is None:
        with pytest.raises(NoMatrixForm):
            printed(expr, hidden)
    else:
        assert printed(expr, hidden) == expected


def test_text_fits_a_terminal():
    assert max(len(line) for derivation in derivations() for line in str(derivation).splitlines()) <= 100


def test_markdown_keeps_names_as_text():
    derivation = hostile().derive()
    markdown = derivation.markdown()
    prose = re.sub(r"\$\$.*?\$\$|\$[^$\n]+\$", "", markdown, flags=re.DOTALL)
    assert derivation._repr_markdown_() == markdown
    assert markdown.startswith("# &#36;&#95;% &#60;b&#62;&#92;n平均\n")
    assert not set(prose) & set("$<>\\_")
    assert "two\\nlines" in str(derivation)


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="needs pdflatex")
def test_latex_compiles_within_the_margins(tmp_path):
    first, *others = (derivation.latex() for derivation in (hostile().derive(), *derivations()))
    bodies = (other.split("\\begin{document}")[1].replace("\\end{document}", "") for other in others)
    (tmp_path / "all.tex").write_text(first.replace("\\end{document}", "".join(bodies) + "\\end{document}"), "ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert "Output written" in log, log[-2000:]
    assert "Overfull" not in log, log
