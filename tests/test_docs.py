"""The manual's code runs, its links lead somewhere, and the README shows what the library gives."""

import ast
import re
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from scipy import special, stats

import ppl.analytic
import ppl.extend
from ppl.api.derivation import Derivation
from ppl.blocks.kinds import KINDS
from ppl.conjugacy.bounds import REWRITES
from ppl.examples import GALLERY, MAIN
from ppl.posterior.marginals.posterior import Posterior

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def nothing_stays_registered():
    """The contributing page adds to both lists."""
    before = list(REWRITES), list(KINDS)
    yield
    REWRITES[:], KINDS[:] = before


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run(sources):
    scope = {"__name__": __name__}
    for source in sources:
        exec(source, scope)
    return scope


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.stem in ("svi", "choosing")))
        for page in PAGES
        if blocks(page, "python")
    ],
)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(run(blocks(page, "python"))) > 2


@each_page
def test_links_lead_to_files(page):
    targets = re.findall(
        r"\]\((?!https?:)([^)#\s]+)", re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text(encoding="utf-8"))
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_shows_the_librarys_own_diagram_and_updates():
    model = run(blocks(PAGES[0], "python")[:1])["lda"]
    pictures = (model.diagram()._repr_svg_(), (ROOT / "docs" / "images" / "lda.svg").read_text(encoding="utf-8"))
    drawn, stored = (re.sub(r"[-\d.]+", "", picture) for picture in pictures)  # font metrics move the numbers
    assert drawn == stored
    printed = [line.strip() for line in str(model.derive()).splitlines()]
    assert set(blocks(PAGES[0], "text")[0].splitlines()) <= set(printed)


def test_the_additions_of_the_contributing_page_give_the_true_answers(tmp_path):
    scope = run(blocks(ROOT / "docs" / "contributing.md", "python"))
    evidence = special.betaln(32, 12) - special.betaln(2, 2)
    assert evidence - 2 < scope["match_fit"].elbo < evidence
    assert "b_ann = 1 + G/μ" in str(scope["match"].derive())
    coins = np.arange(200)
    logs = stats.poisson(20).logpmf(coins) + stats.norm(7.5 * coins, 10).logpdf([[182], [175], [191]]).sum(0)
    assert scope["bag_fit"].elbo == pytest.approx(special.logsumexp(logs))
    assert scope["bag_fit"]["coins"].mean == pytest.approx(special.softmax(logs) @ coins)
    assert "Block coins: Count" in str(scope["bag"].derive())
    scope["bag_fit"].save(tmp_path / "bag")
    assert ppl.load(tmp_path / "bag")["coins"].mean == scope["bag_fit"]["coins"].mean


def test_the_main_path_shows_the_real_output_of_each_stage(capsys):
    page = ROOT / "docs" / "main-path.md"
    scope = run(blocks(page, "python"))
    assert capsys.readouterr().out == "".join(blocks(page, "text"))
    x, mean, precision = np.array([4.1, 5.3, 3.8, 6.0, 4.9]), 0.0, 1.0
    for _ in range(50):  # Bishop's updates, by hand
        rate = 3 + (((x - mean) ** 2).sum() + 5 / precision) / 2
        precision = 0.01 + 5 * 4.5 / rate
        mean = 4.5 / rate * x.sum() / precision
    assert scope["q"]["tau"].marginal("tau").params["rate"] == pytest.approx(rate)


def test_the_lme4_example_gives_the_analysis_of_variance():
    fit = run(blocks(ROOT / "docs" / "coming-from.md", "python"))["fit"]
    assert [fit["within"].mean, fit["between"].mean] == pytest.approx([2, 8], abs=0.01)


@pytest.mark.parametrize("owner", [ppl, ppl.extend, ppl.analytic, ppl.Model, ppl.Fit, Posterior, Derivation])
def test_every_public_name_is_in_the_manual(owner):
    names = getattr(owner, "__all__", None) or [name for name in vars(owner) if not name.startswith("_")]
    hidden = re.search(r'"!\^\((.*?)\)\$"', (ROOT / "zensical.toml").read_text(encoding="utf-8"))[1].split("|")
    words = set(re.findall(r"\w+", " ".join(page.read_text(encoding="utf-8") for page in PAGES)))
    assert len(names) > 2 and not set(names) - words - set(hidden)


def test_the_sites_reference_names_what_exists_and_all_that_is_public():
    source = (ROOT / "tools" / "build_manual.py").read_text(encoding="utf-8")
    pages = ast.literal_eval(re.search(r"(?ms)^REFERENCE = (.*?^})", source)[1])
    listed = [resolve_name(f"ppl.{name}") for _, names in pages.values() for name in names.split()]
    public = (getattr(ppl, name) for name in ppl.__all__)
    assert [each for each in public if callable(each) and not hasattr(each, "dist") and each not in listed] == []


def test_the_site_lists_every_page():
    config = (ROOT / "zensical.toml").read_text(encoding="utf-8")
    expected = {page.name for page in PAGES[1:]} | {f"gallery/{name}.md" for name in MAIN + GALLERY}
    expected |= {f"tutorials/{path.stem}.md" for path in ROOT.glob("tutorials/*.py")}
    assert expected - set(re.findall(r'"(\S+\.md)"', config)) == set()
