"""The manual's code runs, its links lead somewhere, and the README shows what the library gives."""

import re
from pathlib import Path

import jupytext
import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run(sources):
    scope = {"__name__": __name__}
    for source in sources:
        exec(source, scope)
    return scope


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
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


def test_the_first_tutorial_finds_each_species_line():
    notebook = jupytext.read(ROOT / "tutorials" / "01_first_model.py")
    scope = run(cell.source for cell in notebook.cells if cell.cell_type == "code")
    slopes = [np.polyfit(rows["flipper"], rows["mass"], 1)[0] for _, rows in scope["table"].groupby("species")]
    assert scope["fit"]["b"].mean == pytest.approx(slopes, abs=0.01)
