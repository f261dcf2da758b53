"""Gather the manual's pages in build/pages, with those that are generated. `make docs` builds the site from them."""

import contextlib
import importlib
import inspect
import io
import re
import shutil
from html import escape
from pathlib import Path

import jupytext
import nbclient
from jupyter_client import AsyncKernelManager

import ppl
from ppl.examples import GALLERY, MAIN
from ppl.render.mathml import as_html

ROOT = Path(__file__).parent.parent
PAGES = ROOT / "build" / "pages"
MOVED = {"README.md": "index.md", "CHANGELOG.md": "changelog.md", "ppl/examples/data/README.md": "credits.md"}
REFERENCE = {
    "model": (
        "Models",
        "Model Plate Data Index Param Deterministic Chain Ordered "
        "Expression exp log sqrt sigmoid sin cos sum where identity survival",
    ),
    "fit": ("Fits", "Fit posterior.marginals.posterior.Posterior load compare wbic learning_coefficient"),
    "other": (
        "Everything else",
        "api.derivation.Derivation render.diagram.Diagram "
        "analytic.factorize analytic.reduced_rank_regression analytic.sparse_additive "
        "extend.distribution extend.Distribution extend.Family extend.Parameter "
        "Error ModelError DataError NotConjugateError StorageError ConvergenceWarning PriorWarning UncorrectedWarning",
    ),
}


def main():
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(ROOT / "docs", PAGES)
    shutil.copy(ROOT / "LICENSE", PAGES / "LICENSE.txt")
    for source, name in MOVED.items():
        shutil.copy(ROOT / source, PAGES / name)
    for page in PAGES.glob("*.md"):
        write(page.name, relinked(page.read_text(encoding="utf-8")))
    for path in sorted(ROOT.glob("tutorials/*.py")):
        write(f"tutorials/{path.stem}.md", tutorial(path))
    for name in MAIN + GALLERY:
        write(f"gallery/{name}.md", example(name))
    for name, (title, members) in REFERENCE.items():
        write(f"reference/{name}.md", "\n\n".join([f"# {title}", *(f"::: ppl.{each}" for each in members.split())]))
    write("reference/distributions.md", distributions())


def write(name, text):
    (PAGES / name).parent.mkdir(exist_ok=True)
    (PAGES / name).write_text(text, encoding="utf-8")


def relinked(text):
    """Links in the repository lead to files. On the site they lead to the pages made of those files."""
    text = re.sub(r'(?<=\]\()(?:\.\./|docs/)|(?<=src=")docs/', "", text)
    for source, name in (MOVED | {"LICENSE": "LICENSE.txt"}).items():
        text = text.replace(f"]({source})", f"]({name})")
    return re.sub(
        r"\]\((tutorials/\w+)\.py\)", r"](\1.md)", re.sub(r"\]\(ppl/examples/(\w+)\.py\)", r"](gallery/\1.md)", text)
    )


def tutorial(path):
    client = nbclient.NotebookClient(jupytext.read(path), km=AsyncKernelManager(transport="ipc"))
    notebook = client.execute(cleanup_kc=True)
    parts = []
    for cell in notebook.cells:
        parts.append(cell.source if cell.cell_type == "markdown" else fenced(cell.source, "python"))
        parts += map(shown, cell.get("outputs", ()))
    return "\n\n".join([*parts, f"This page is `{path.relative_to(ROOT)}`. Open it with Jupytext, or run it."])


def shown(output):
    """The richest form of a cell's output. Mathematics becomes MathML, which needs no script."""
    match output.get("data", output):
        case {"image/svg+xml": svg}:
            return boxed(svg, "picture")
        case {"image/png": png}:
            return boxed(f'<img alt="The plot that the code above draws" src="data:image/png;base64,{png}">', "picture")
        case {"text/markdown": derivation}:
            return boxed(as_html(derivation), "derivation")
        case {"text/html": table}:
            return boxed(table, "output")
        case {"name": "stderr", "text": text} if text.startswith("\r"):
            return ""  # a progress bar
        case {"text/plain": text} | {"text": text}:
            return boxed(f"<pre>{escape(text)}</pre>", "output")
    raise ValueError(f"An output has no form to show: {output}")


def example(name):
    module = importlib.import_module(f"ppl.examples.{name}")
    model = module.model()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        module.demo()
    return "\n\n".join(
        [
            f"# {model.name}",
            module.__doc__,
            boxed(model.diagram()._repr_svg_(), "picture"),
            fenced(inspect.getsource(module.model), "python"),
            f"## What it finds\n\n`ppl demo {name}` prints:",
            boxed(f"<pre>{escape(printed.getvalue())}</pre>", "output"),
            "## Its derivation",
            boxed(as_html(model.derive().markdown()), "derivation"),
        ]
    )


def distributions():
    """Their signatures are made at run time, where a reader of the source cannot see them."""
    parts = ["# Distributions", "[The guide](../distributions.md) has their values and their conjugate priors."]
    for name in ppl.__all__:
        if hasattr(declaration := getattr(ppl, name), "dist"):
            signature = f"ppl.{name}{inspect.signature(declaration)}"
            parts += [f"## {name}", fenced(signature, "python"), inspect.cleandoc(declaration.__doc__)]
    return "\n\n".join(parts)


def fenced(code, language):
    return f"```{language}\n{code.rstrip()}\n```"


def boxed(html, kind):
    return f'<div class="{kind}">\n{html}\n</div>'


if __name__ == "__main__":
    main()
