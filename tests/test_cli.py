"""The `ppl` command, and the demos that it runs."""

import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import ppl
from ppl.cli import main
from ppl.examples import gmm

COIN = """\
import ppl

def build(name="bias"):
    with ppl.Model("Coin") as m:
        p = ppl.Beta(name, 2.0, 3.0)
        with ppl.Plate("toss"):
            ppl.Bernoulli("heads", p, observed=True)
    return m
"""
NOT_CONJUGATE = """\
import ppl

with ppl.Model() as m:
    d = ppl.Plate("d", 2)
    with ppl.Plate("n", 1000):
        spread = ppl.Wishart("spread", 3.0, scale=1.0, over=d)
        ppl.MvNormal("y", 0.0, covariance=spread, over=d, observed=True)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds `source` as m.py, and give its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def command(*argv, source=COIN):
        Path("m.py").write_text(source, encoding="utf-8")
        try:
            code = main(argv)
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return command


def test_version_from_a_new_process():
    done = subprocess.run([sys.executable, "-m", "ppl", "--version"], capture_output=True, text=True, check=True)
    assert done.stdout == f"ppl {ppl.__version__}\n"


def test_help_names_every_command(run):
    code, out, _ = run("--help")
    assert code == 0
    assert {"draw", "derive", "demo"} <= set(out.split())


@pytest.mark.parametrize("line", ["", "fly", "draw m.py", "derive", "derive m.py --format word", "demo nothing"])
def test_wrong_usage_exits_with_2(run, line):
    code, out, err = run(*line.split())
    assert (code, out) == (2, "")
    assert err.startswith("usage: ppl")


@pytest.mark.parametrize(
    ("format", "render"),
    [
        ("text", str),
        ("markdown", lambda d: d.markdown()),
        ("latex", lambda d: d.latex()),
        ("numpy", lambda d: d.numpy()),
        ("sympy", lambda d: "\n".join(map(str, d.to_sympy()))),
        ("python", lambda d: d.source()),
    ],
)
def test_derive_prints_what_the_library_derives(run, format, render):
    assert run("derive", gmm.__file__, "--format", format) == (0, render(gmm.model().derive()).rstrip("\n") + "\n", "")


def test_derive_takes_the_authors_symbols(run):
    code, out, _ = run("derive", gmm.__file__, "--updates-only", "--symbol", "k=j", "--symbol", "q(pi)=gamma")
    assert code == 0 and "γ[j] = α₀ + N[j]" in out and "log joint" not in out
    assert run("derive", gmm.__file__, "--symbol", "k")[0] == 2
    assert "does not go with" in run("derive", gmm.__file__, "--format", "numpy", "--updates-only")[2]


def test_derive_writes_utf8_in_an_ascii_locale():
    command = [sys.executable, "-m", "ppl", "derive", gmm.__file__]
    done = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "Λ" in done.stdout.decode()


def test_draw_saves_the_diagram(run):
    assert run("draw", "m.py:build", "-o", "plain.svg") == (0, "", "")
    assert ElementTree.parse("plain.svg").getroot().tag.endswith("svg")
    drawings = set()
    for options in ([], ["--distributions"], ["--blocks"]):
        assert run("draw", "m.py:build", "-o", "coin.dot", *options) == (0, "", "")
        drawings.add(Path("coin.dot").read_text(encoding="utf-8"))
    assert len(drawings) == 3


@pytest.mark.parametrize(
    ("target", "ending"),
    [
        ("m.py", "only = alias = build('wanted')"),
        ("m.py", "model = lambda: build('wanted')"),
        ("m.py", "model, other = build('wanted'), build()"),
        ("m.py:second", "first, second = build(), build('wanted')"),
        ("m.py:make", "import functools; first, make = build(), functools.partial(build, 'wanted')"),
    ],
)
def test_the_model_is_found(run, target, ending):
    code, out, _ = run("derive", target, source=COIN + ending)
    assert code == 0
    assert "wanted" in out


def test_the_file_is_imported_and_its_prints_go_to_stderr(run):
    Path("neighbour_of_m.py").write_text("GREETING = 'hello there'")
    ending = "import neighbour_of_m\nprint(neighbour_of_m.GREETING)\nif __name__ == '__main__':\n    print('script')"
    path = list(sys.path)
    assert run("derive", "m.py:build", source=COIN + ending) == (0, run("derive", "m.py:build")[1], "hello there\n")
    assert sys.path == path


@pytest.mark.parametrize(
    ("line", "source", "expected"),
    [
        ("derive absent.py", COIN, "no file 'absent.py'"),
        ("derive m.py:biuld", COIN, "defines no 'biuld'. Try m.py:build."),
        ("derive m.py", "import ppl", "no models at its top level. Declare one"),
        ("derive m.py", COIN + "a, b = build(), build()", "2 models at its top level. Try m.py:build or m.py:a or"),
        ("derive m.py:x", "x = 3", "x in m.py is of type int"),
        ("derive m.py:f", "def f(): pass", "f() in m.py is of type NoneType"),
        ("derive m.py:f", "def f(k): pass", "no required arguments"),
        ("derive m.py:build", COIN.replace("2.0", "-2.0"), "m.py:5: `a` of Beta 'bias' must be a positive number"),
        ("derive m.py", "\nx = (", "m.py:2: SyntaxError"),
        ("derive m.py", "\n\nundefined", "m.py:3: NameError: name 'undefined'"),
        ("derive m.py", "raise SystemExit(0)", "m.py:1: SystemExit"),
        ("derive m.py", NOT_CONJUGATE, "'spread'"),
        ("draw m.py:build -o coin.xyz", COIN, "svg"),
        ("draw m.py:build -o absent/coin.svg", COIN, "absent"),
    ],
)
def test_a_mistake_gets_a_plain_message(run, line, source, expected):
    code, out, err = run(*line.split(), source=source)
    assert (code, out) == (1, "")
    assert err.startswith("ppl: error: ")
    assert expected in err
    assert "Traceback" not in err


def test_the_topic_demo_keeps_related_words_together(run):
    code, out, _ = run("demo", "lda")
    topics = [set(line.split()[1:]) for line in out.splitlines() if re.match(r" *\d+% ", line)]
    assert (code, len(topics)) == (0, 12)
    related = [{"education", "school"}, {"energy", "resources"}, {"inflation", "prices"}, {"defense", "forces"}]
    assert sum(any(pair <= topic for topic in topics) for pair in related) >= 3
    assert all(sum(pair <= topic for pair in related) <= 1 for topic in topics)


def test_the_mixture_demo_finds_the_species(run):
    code, out, _ = run("demo", "gmm")
    assert code == 0
    assert "3 of 6 components" in out
    assert float(re.search(r"([\d.]+)% of the penguins", out)[1]) > 95


def test_the_factorization_demo_beats_averages(run):
    code, out, _ = run("demo", "mf")
    overall, averages, factorization = map(float, re.findall(r"^  [a-z ]+([\d.]+)$", out, re.MULTILINE))
    assert code == 0
    assert factorization < averages / 2 < overall / 2
