"""A fit as one HTML page that needs no network and runs no script."""

import math
import warnings
from base64 import b64encode
from collections.abc import Iterator
from html import escape

from matplotlib import rc_context

from ppl.errors import Error, listed, printable
from ppl.numerics.arrays import Array
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.joint.withheld import is_readable
from ppl.posterior.marginals.posterior import Posterior
from ppl.posterior.reports.conflict import conflict
from ppl.posterior.reports.summary import Summary
from ppl.render.diagram import draw
from ppl.render.mathml import as_html
from ppl.render.plots import Picture, bound, plot
from ppl.render.settings import SETTINGS

MOST_PICTURES, MOST_ENTRIES = 24, 1_000_000

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
h1 { overflow-wrap: anywhere }
h2 { border-bottom: 1px solid #ccc; margin-top: 2.5rem }
nav a { margin-right: 1.2rem; color: #2166ac }
img, svg { display: block; max-width: 100%; height: auto; margin: 1.5rem auto }
math { font-family: "Latin Modern Math", "STIX Two Math", "Cambria Math", math; font-size: 1.08em }
.wide { overflow-x: auto }
.warning { background: #fff4e0; border-left: 4px solid #e08a00; padding: 0.5rem 1rem }
.dataframe { border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums }
.dataframe td, .dataframe th { padding: 0.1rem 0.5rem; text-align: right; white-space: nowrap }
.dataframe tr { border-bottom: 1px solid #e4e4e4 }
.equations { margin: 0.4rem auto }
.equations td { padding: 0.2rem 0; vertical-align: baseline; white-space: nowrap }
.equations td:nth-child(1) { text-align: right }
.equations td:nth-child(3) { padding-left: 2rem; color: #555 }
</style>"""


def page(posterior: JointPosterior, summary: Summary, history: Array | None, derivation: str) -> str:
    """The derivation comes as Markdown."""
    sections = {
        "Model": _diagram(posterior),
        "Summary": f'<div class="wide">{summary._repr_html_()}</div>',
        "Pictures": "\n".join(_pictures(posterior, history)),
        "Derivation": as_html(derivation),
    }
    heading, caution = escape(printable(posterior.graph.name)), conflict(posterior)
    return "\n".join(
        [
            _HEAD,
            f"<title>{heading}</title>\n<h1>{heading}</h1>",
            "<nav>" + "".join(f'<a href="#{name.lower()}">{name}</a> ' for name in sections) + "</nav>",
            f'<p class="warning">{escape(caution)}</p>' if caution else "",
            *(f'<h2 id="{name.lower()}">{name}</h2>\n{body}' for name, body in sections.items()),
            "</html>\n",
        ]
    )


def _diagram(posterior: JointPosterior) -> str:
    try:
        return draw(posterior.graph, distributions=True)._repr_svg_()
    except Error as error:
        return f"<p>{escape(str(error))}</p>"


def _pictures(posterior: JointPosterior, history: Array | None) -> Iterator[str]:
    if history is not None and len(history) > 2:
        yield _image("The bound", bound(history, "The bound after each sweep"))
    names = [v.name for v in posterior.graph.of_kind("latent", "param") if posterior.origins(v.name) != ["prior"]]
    left_out = []
    for number, name in enumerate(names):
        marginal = Posterior.named(posterior, name)
        is_small = math.prod(map(posterior.size, marginal.dims)) <= MOST_ENTRIES
        if number < MOST_PICTURES and is_small and is_readable(posterior, name):
            yield _image(name, plot(marginal, posterior))
        else:
            left_out.append(name)
    if left_out:
        yield f"<p>Not shown; see fit.plot(name): {escape(listed(left_out))}.</p>"


def _image(name: str, picture: Picture) -> str:
    # The browser sets the text, and has fonts for the scripts that matplotlib lacks.
    with SETTINGS, rc_context({"svg.fonttype": "none", "svg.hashsalt": "ppl"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        svg = picture.encoded("svg")
    return f'<img alt="{escape(printable(name))}" src="data:image/svg+xml;base64,{b64encode(svg).decode()}">'
