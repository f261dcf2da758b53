"""The `ppl` command. It exits with 0 on success, 1 for a mistake in a model or a file, and 2 for wrong usage."""

import argparse
import contextlib
import importlib
import inspect
import io
import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import ppl
from ppl.examples import GALLERY, MAIN

PROSE, CODE = ("text", "markdown", "latex"), ("numpy", "sympy", "python")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # equations have Greek letters, whatever the locale
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python's own last flush must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ppl.Error, OSError) as error:
        print(f"ppl: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ppl", description="Draw a plate model, or derive its variational updates.")
    parser.add_argument("--version", action="version", version=f"ppl {ppl.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    reads_model = argparse.ArgumentParser(add_help=False)
    reads_model.add_argument(
        "model",
        metavar="FILE[:NAME]",
        help="a Python file, which is run, and the name in it of a model or of a function that returns one; "
        "by default the file's only model, or else its function `model`",
    )

    draw = commands.add_parser("draw", parents=[reads_model], help="save a model's plate diagram")
    draw.add_argument("-o", "--output", required=True, help="the file to write: .svg, .png, .pdf, .tex or .dot")
    draw.add_argument("--distributions", action="store_true", help="show each variable's distribution")
    draw.add_argument("--blocks", action="store_true", help="colour the blocks of the approximate posterior")
    draw.add_argument("--unroll", type=int, metavar="STEPS", help="draw each chain as this many steps")
    draw.add_argument("--hide", action="append", default=[], metavar="NAME", help="leave out a plate or a variable")
    draw.add_argument("--priors", action="store_true", help="draw a dot for each prior's constants")
    draw.set_defaults(run=_draw)

    derive = commands.add_parser("derive", parents=[reads_model], help="print a model's update equations or their code")
    derive.add_argument("--format", choices=PROSE + CODE, default="text", help="default: text")
    derive.add_argument("--updates-only", action="store_true", help="print just the numbered updates, to paste")
    derive.add_argument("--symbols", action="store_true", help="print each number in a prior as a symbol")
    derive.add_argument(
        "--symbol",
        action="append",
        default=[],
        type=_symbol,
        metavar="NAME=SYMBOL",
        help="choose a letter, as in topic=k, tau.rate=b_0 or 'q(tau)=c,d'; implies --symbols",
    )
    derive.set_defaults(run=_derive)

    demo = commands.add_parser("demo", help="fit example models, and print what they find")
    names = f"one of {', '.join(MAIN + GALLERY)}; default: the first three"
    demo.add_argument("example", nargs="?", choices=MAIN + GALLERY, metavar="NAME", help=names)
    demo.set_defaults(run=_demo)
    return parser


def _draw(arguments: argparse.Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("distributions", "blocks", "unroll", "hide", "priors")}
    _load(arguments.model).diagram(**options).save(arguments.output)


def _derive(arguments: argparse.Namespace) -> None:
    derivation = _load(arguments.model).derive()
    symbols = dict(arguments.symbol) or arguments.symbols
    if arguments.format in PROSE:
        text = getattr(derivation, arguments.format)(updates_only=arguments.updates_only, symbols=symbols)
    elif arguments.updates_only or (symbols and arguments.format == "python"):
        option = "--updates-only" if arguments.updates_only else "--symbols"
        raise ppl.Error(f"{option} does not go with --format {arguments.format}.")
    elif arguments.format == "sympy":
        text = "\n".join(map(str, derivation.to_sympy(symbols=symbols)))
    else:
        text = derivation.numpy(symbols=symbols) if arguments.format == "numpy" else derivation.source()
    print(text.rstrip("\n"))


def _symbol(choice: str) -> tuple[str, list[str]]:
    """The name and the symbols of NAME=SYMBOL[,SYMBOL...]."""
    name, _, symbols = choice.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected NAME=SYMBOL, but got {choice!r}")
    return name, symbols.split(",")


def _demo(arguments: argparse.Namespace) -> None:
    for name in [arguments.example] if arguments.example else MAIN:
        print(f"== {name} ==")
        importlib.import_module(f"ppl.examples.{name}").demo()
        print(flush=True)


def _load(target: str) -> ppl.Model:
    """The model that FILE[:NAME] stands for."""
    file, _, name = target.rpartition(":")
    if not (file and name.isidentifier()):
        file, name = target, ""
    if not Path(file).is_file():
        raise ppl.Error(f"There is no file {file!r}.")
    with _running(file):
        namespace = runpy.run_path(file, run_name="__ppl__")
    name = name or _default_name(file, namespace)
    if name not in namespace:
        raise ppl.Error(f"{file} defines no {name!r}. {_choices(file, namespace)}")
    found = namespace[name]
    if _takes_nothing(found):
        with _running(file):
            found = found()
        name += "()"
    if not isinstance(found, ppl.Model):
        raise ppl.Error(
            f"Expected a ppl.Model, or a function with no required arguments that returns one, but {name} in {file} "
            f"is of type {type(found).__name__}."
        )
    return found


def _default_name(file: str, namespace: Mapping[str, object]) -> str:
    models = {id(value): name for name, value in namespace.items() if isinstance(value, ppl.Model)}
    if len(models) == 1:
        return next(iter(models.values()))
    if "model" in namespace:
        return "model"
    raise ppl.Error(f"{file} has {len(models) or 'no'} models at its top level. {_choices(file, namespace)}")


def _choices(file: str, namespace: Mapping[str, object]) -> str:
    targets = [
        f"{file}:{name}"
        for name, value in namespace.items()
        if isinstance(value, ppl.Model) or (_takes_nothing(value) and value.__module__ == namespace["__name__"])
    ]
    if targets:
        return f"Try {' or '.join(targets)}."
    return 'Declare one with `with ppl.Model() as model:`, outside any `if __name__ == "__main__":`.'


def _takes_nothing(value: object) -> bool:
    """Whether it is a function that can be called with no arguments."""
    if not callable(value) or inspect.isclass(value):
        return False
    try:
        inspect.signature(value).bind()
    except (TypeError, ValueError):
        return False
    return True


@contextlib.contextmanager
def _running(file: str) -> Iterator[None]:
    """Run the user's code as a script that sees its neighbours and prints to stderr. A failure gets its line."""
    outer = sys.path, sys.argv
    sys.path, sys.argv = [str(Path(file).resolve().parent), *sys.path], [file]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        raise ppl.Error(_located(error, file)) from error
    finally:
        sys.path, sys.argv = outer


def _located(error: BaseException, file: str) -> str:
    """The error, at the innermost line of the file or of a module beside it."""
    if isinstance(error, SyntaxError):
        return f"{error.filename or file}:{error.lineno or 1}: {type(error).__name__}: {error.msg}"
    message = str(error) if isinstance(error, ppl.Error) else f"{type(error).__name__}: {error}"
    folder = Path(file).resolve().parent
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.line and Path(frame.filename).resolve().parent == folder:
            return f"{frame.filename}:{frame.lineno}: {message}\n    {frame.line}"
    return f"{file}: {message}"
