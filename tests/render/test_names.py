import shutil
import subprocess

import pytest

from ppl.render.names import latex_text, symbol, symbols

AWKWARD = ["a:b", 'x"y', "$_%", "<b>", "平均", "two\nlines", "\\end{document}", "a^b~#&|", "_", "x__", "1st", "é", "\0"]


@pytest.mark.parametrize(
    ("name", "text", "latex"),
    [
        ("mu", "μ", r"{\mu}"),
        ("Lambda", "Λ", r"{\Lambda}"),
        ("θ", "θ", r"{\theta}"),
        ("Beta", "Beta", r"\mathrm{Beta}"),
        ("x", "x", "x"),
        ("x12", "x₁₂", "x_{12}"),
        ("mu_0", "μ₀", r"{\mu}_{0}"),
        ("sigma_beta", "σ_β", r"{\sigma}_{{\beta}}"),
        ("u_mean", "u_mean", r"u_{\mathrm{mean}}"),
        ("sd_s", "sd_s", r"\mathrm{sd}_{s}"),
        ("k0_a", "k₀_a", "k_{0,a}"),
        ("rating", "rating", r"\mathrm{rating}"),
        ("low_rank", "low_rank", r"\textup{low\_rank}"),
        ("a\nb", r"a\nb", r"\textup{a\texttt{\char92}nb}"),
        ("größe", "größe", r"\textup{gr\"{o}{\ss}e}"),
        ("平", "平", r"\textup{{[U+5E73]}}"),
    ],
)
def test_a_name_reads_as_its_symbol(name, text, latex):
    assert (symbol(name).text(), symbol(name).latex()) == (text, latex)


def test_indices_join_the_subscripts():
    assert symbol("x").latex("n", "d") == "x_{n,d}"
    assert symbol("x1").latex("n") == "x_{1,n}"


def test_different_names_never_look_alike():
    found = symbols(["x1", "x_1", "mu", "μ", "tau"])
    assert [sign.text() for sign in found.values()] == ["x1", "x_1", "mu", "μ", "τ"]
    assert len({sign.latex() for sign in found.values()}) == 5


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and poppler")
def test_awkward_names_come_out_of_pdflatex_as_text(tmp_path):
    names = [*AWKWARD, *map(chr, range(1, 0x180))]
    body = "\n\n".join(f"${symbol(name).latex('n')}^2$ {latex_text(name)}" for name in names)
    source = rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "names.tex").write_text(source, encoding="ascii")
    subprocess.run(["pdflatex", "-halt-on-error", "names.tex"], cwd=tmp_path, check=True, capture_output=True)
    page = subprocess.run(["pdftotext", "names.pdf", "-"], cwd=tmp_path, check=True, capture_output=True).stdout
    for seen in ["a:b", 'x"y', "<b>", "[U+5E73][U+5747]", r"two\nlines", r"\end{document}"]:
        assert seen.encode() in page
