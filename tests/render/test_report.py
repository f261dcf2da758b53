"""The report is one page that needs nothing else, and its mathematics is MathML."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from helpers.saved_cases import CASES, made

import ppl
from ppl.render.mathml import as_html, mathml
from ppl.render.names import symbol

NAMES = ["<b>", 'x"y', "$_%", "平均", "a&b\\{c}", "é ß", "</math><script>"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.words = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self.words.append(data)


def report(fit, tmp_path):
    fit.report(tmp_path / "report.html")
    return Page((tmp_path / "report.html").read_text("utf-8"))


def test_it_has_every_section_and_fetches_nothing(tmp_path):
    page = report(made("coin")[0], tmp_path)
    assert {"svg", "table", "img", "math"} <= set(page.tags) and not {"script", "link"} & set(page.tags)
    assert all(link.startswith(("#", "data:image/svg+xml;base64,")) for link in page.links)
    assert {"Model", "Summary", "Pictures", "Derivation", f"{5 / 9:.4g}"} <= set(page.words)


@pytest.mark.filterwarnings("error")
def test_users_text_stays_text_and_a_conflict_is_told(tmp_path):
    with ppl.Model("<script>") as model, ppl.Plate("<i>", ["<u>", "平均"]):
        ppl.Normal("$_%", ppl.Normal("<em>", 0.0, sd=1.0), sd=1.0, observed=True)
    with pytest.warns(ppl.PriorWarning):
        fit = model.fit({"$_%": [1500.0, 1500.0]})
    page = report(fit, tmp_path)
    assert not {"script", "i", "u", "em"} & set(page.tags)
    assert {"<script>", "<em>", "$_%"} <= set(page.words)
    assert any(words.startswith("The prior of '<em>' fights") for words in page.words)
    picture = ElementTree.fromstring(base64.b64decode(page.links[-1].partition(",")[2]))
    assert {"<u>", "平均"} <= set(picture.itertext())


def test_a_fit_saved_without_data_reports_what_it_has(tmp_path):
    made("gated")[0].save(tmp_path / "fit.ppl", data=False)
    page = report(ppl.load(tmp_path / "fit.ppl"), tmp_path)
    assert any(words.startswith("Not shown; see fit.plot(name): 'z'") for words in page.words)


@pytest.mark.parametrize("name", NAMES)
def test_a_name_in_mathematics_reads_as_written(name):
    assert "".join(ElementTree.fromstring(mathml(symbol(name).latex())).itertext()) == name.replace(" ", "\u00a0")


@pytest.mark.parametrize("name", CASES)
def test_no_latex_is_left_in_a_derivation(name):
    formulas = re.findall("<math.*?</math>", as_html(made(name)[0].derivation.markdown()))
    assert formulas and not any("\\" in "".join(ElementTree.fromstring(each).itertext()) for each in formulas)
