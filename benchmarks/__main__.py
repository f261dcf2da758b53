"""Measure ppl and its peers in one run, on all cores. The exit code is 1 if a target is missed."""

import argparse
import importlib
import os
import platform
import sys
import traceback
import warnings
from pathlib import Path
from time import perf_counter

from benchmarks.report import HEADER
from ppl.inference.threads import keep_freed_pages

# Each module, and whether it reads the data folder.
SUITES = {
    "mixture": False,
    "by_hand": False,
    "topics": True,
    "topic_methods": True,
    "ratings": True,
    "factorization": True,
    "least_squares": False,
    "topic_variants": True,
    "relevance": False,
    "same_bound": False,
    "passes": False,
    "counts": True,
    "logistic": False,
    "intervals": False,
    "calibration": False,
    "em": False,
    "gibbs": True,
    "sampling": False,
    "analytic": False,
    "sequences": False,
    "mixed": True,
    "optima": True,
    "planted": False,
    "references": True,
    "prediction": True,
    "calls": False,
    "memory": True,
    "growth": False,
    "scale": False,
    "startup": False,
    "respelling": True,
}
# These hold OpenBLAS to an older processor's code, and it reads them once, as it loads.
BLAS_OVERRIDES = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}
LAYOUT = """\
DIR holds a folder for each data set:
  ap, kos, sotu_paragraphs                 counts.npz, a SciPy sparse matrix of documents by words
  filmtrust, movietweetings100k, jester5k  ratings.csv, with the columns user, item and rating
  sotu_paragraphs                          also docs.csv, with the columns fileid and year
  oilflow                                  train.csv and test.csv
  any other NAME                           NAME.csv, the public data set of that name (see references.py)
"""


def run_suite(name: str, folder: Path | None) -> list[bool]:
    """Print its rows, and give their verdicts. A suite that fails counts as a miss, and the rest still run."""
    verdicts, start = [], perf_counter()
    print(f"\n{name}", flush=True)
    try:
        for row in importlib.import_module(f"benchmarks.{name}").rows(folder):
            print(row, flush=True)
            if row.met is not None:
                verdicts.append(bool(row.met))
    except Exception:
        traceback.print_exc()
        verdicts.append(False)
    print(f"({perf_counter() - start:.0f} s)")
    return verdicts


def main() -> int:
    if BLAS_OVERRIDES & os.environ.keys():
        environment = {name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)

    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, epilog=LAYOUT, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, metavar="DIR", help="without it, only those that simulate their data run")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
    arguments = parser.parse_args()
    possible = [name for name, reads_data in SUITES.items() if arguments.data or not reads_data]
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"there is no folder {str(arguments.data)!r}")
    for name in arguments.names:
        if name not in possible:
            parser.error(f"{name} needs --data DIR" if name in SUITES else f"{name} is none of {', '.join(SUITES)}")
    if not arguments.names and not arguments.data:
        print(f"Left out for lack of --data DIR: {', '.join(name for name in SUITES if name not in possible)}")

    warnings.filterwarnings("ignore", message=".*converge")  # timed runs stop early on purpose
    keep_freed_pages()  # a fit would do so anyway, and it speeds the peers up too
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n\n{HEADER}")
    verdicts = [met for name in arguments.names or possible for met in run_suite(name, arguments.data)]
    print(f"\n{sum(verdicts)} of {len(verdicts)} targets are met")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
