import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import matplotlib.image
import pytest

import ppl
from ppl.render.diagram import draw

FORMATS = ["svg", "png", "pdf", "tex", "dot"]
AWKWARD = ["a:b", 'x"y', "lambda", "np", "$_%", "<b>", "平均", "two\nlines", "\\N&lt;\\", "$x$"]
SHOWN = ["a:b", 'x"y', "λ", "np", "$_%", "<b>", "平均", "two\\nlines", "\\N&lt;\\", "$x$"]
SCRIPT = """
import ppl
from ppl.render.diagram import draw
with ppl.Model("Crossed") as model:
    row, column, inner = ppl.Plate("row"), ppl.Plate("column", 4), ppl.Plate("inner")
    noise = ppl.Param("noise")
    with row:
        a = ppl.Normal("a", 0.0, sd=1.0)
    with column:
        b = ppl.Normal("b", 0.0, sd=1.0)
    with row, column:
        mean = ppl.Deterministic("mean", a + b)
        with inner:
            ppl.Normal("y", mean, sd=noise, observed=True)
diagram = draw(model.graph)
"""


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


def run(folder, *command):
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, encoding="utf-8").stdout


def graphviz(diagram, folder):
    """What Graphviz writes in each node and cluster, and its whole output."""
    diagram.save(folder / "model.dot")
    laid = json.loads(run(folder, "dot", "-Tjson", "model.dot"))
    return [[step["text"] for step in part["_ldraw_"] if "text" in step] for part in laid["objects"]], laid


@pytest.fixture(scope="module")
def crossed():
    scope = {}
    exec(SCRIPT, scope)
    return scope["diagram"]


@pytest.fixture(scope="module")
def awkward():
    with ppl.Model("</title>\1") as model:
        mean = 0.0
        for name in AWKWARD:
            with ppl.Plate(name) as plate:
                value = ppl.Normal(name, mean, sd=1.0)
            mean = ppl.sum(value, over=plate)
    return draw(model.graph)


def test_svg_uses_the_usual_notation(crossed):
    ellipses = ElementTree.fromstring(crossed._repr_svg_()).findall("{*}ellipse")
    looks = [(ellipse.findtext("{*}title"), ellipse.get("fill"), float(ellipse.get("ry"))) for ellipse in ellipses]
    assert looks == [
        ("noise", "#1a1a1a", 2.4),
        ("a", "#ffffff", 14),
        ("b", "#ffffff", 14),
        ("mean", "#ffffff", 14),
        ("mean", "#ffffff", 12),
        ("y", "#c8c8c8", 14),
    ]
    assert "(4)" in crossed._repr_svg_()


def test_png_has_each_node_where_the_drawing_says(crossed, tmp_path):
    crossed.save(tmp_path / "model.PNG")
    image, page = matplotlib.image.imread(tmp_path / "model.PNG"), crossed.drawing.page
    greys = {}
    for disc in crossed.drawing.discs:
        spot = disc.centre + 0.35j * disc.node.height
        row, column = (page.y1 - spot.imag) / page.height, (spot.real - page.x0) / page.width
        greys[disc.node.name] = round(255 * image[int(row * image.shape[0]), int(column * image.shape[1]), 0])
    assert greys == {"noise": 26, "a": 255, "b": 255, "mean": 255, "y": 200}


@pytest.mark.slow
def test_files_are_the_same_in_another_process_whatever_the_settings_of_matplotlib(crossed, tmp_path):
    rest = f"""
import sys, matplotlib
matplotlib.rcParams.update({{"savefig.bbox": "tight", "text.usetex": True, "figure.facecolor": "red"}})
before = matplotlib.rcParams.copy()
for suffix in {FORMATS}:
    diagram.save({str(tmp_path)!r} + "/there." + suffix)
assert "matplotlib.pyplot" not in sys.modules and dict.__eq__(before, matplotlib.rcParams)
"""
    run(ppl.__path__[0] + "/..", sys.executable, "-c", SCRIPT + rest)
    for suffix in FORMATS:
        crossed.save(tmp_path / f"here.{suffix}")
        assert (tmp_path / f"here.{suffix}").read_bytes() == (tmp_path / f"there.{suffix}").read_bytes()


def test_an_unknown_suffix_is_explained(crossed, tmp_path):
    with pytest.raises(ppl.Error, match="'model.gif'. End it with one of '.svg', '.png'"):
        crossed.save(tmp_path / "model.gif")


def test_awkward_names_stay_text_in_svg(awkward):
    root = ElementTree.fromstring(awkward._repr_svg_())
    assert sorted("".join(text.itertext()) for text in root.findall("{*}text")) == sorted(2 * SHOWN)
    assert len(root.findall("{*}polyline")) == len(AWKWARD) - 1


@needs("pdftotext")
@pytest.mark.filterwarnings("error::UserWarning")
def test_awkward_names_stay_text_in_pdf(awkward, tmp_path):
    awkward.save(tmp_path / "model.pdf")
    page = run(tmp_path, "pdftotext", "model.pdf", "-")
    assert all(shown.replace("平均", "[U+5E73][U+5747]") in page for shown in SHOWN)


@needs("pdflatex", "pdftotext")
@pytest.mark.parametrize("main", ["model", "paper"])
def test_tikz_compiles_alone_and_inside_a_paper(awkward, tmp_path, main):
    awkward.save(tmp_path / "model.tex")
    paper = r"\documentclass{article}\usepackage{amsmath,tikz}\begin{document}\resizebox{9cm}{!}{\input{model}}"
    (tmp_path / "paper.tex").write_text(paper + r" Afterword\end{document}")
    assert "(1 page" in run(tmp_path, "pdflatex", "-halt-on-error", main).replace("\n", "")
    page = run(tmp_path, "pdftotext", f"{main}.pdf", "-")
    assert all(shown in page for shown in ["a:b", 'x"y', "<b>", "[U+5E73]", "two\\nlines", "$x$"])
    assert ("Afterword" in page) == (main == "paper")


@needs("dot")
def test_awkward_names_stay_text_in_dot(awkward, tmp_path):
    texts, laid = graphviz(awkward, tmp_path)
    assert sorted(texts) == sorted([shown] for shown in 2 * SHOWN)
    assert len(laid["edges"]) == len(AWKWARD) - 1


@needs("dot")
def test_dot_writes_out_the_plates_that_cross_and_boxes_the_rest(crossed, tmp_path):
    texts, laid = graphviz(crossed, tmp_path)
    both = ["in row", "in column (4)"]
    expected = [["inner"], ["noise", "●"], ["a", "in row"], ["b", "in column (4)"], ["mean", *both], ["y", *both]]
    assert sorted(texts) == sorted(expected)
    assert [texts[node][0] for node in laid["objects"][0]["nodes"]] == ["y"]
