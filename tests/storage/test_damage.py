"""Files that are cut, foreign, newer or edited, and saves that fail half way."""

import errno
import io
import json
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers.saved_cases import made, posteriors
from hypothesis import given, settings
from hypothesis import strategies as st

import ppl
from ppl.storage import archive

FOLDER = Path(__file__).parent / "version1"
WHOLE = (FOLDER / "normal_gamma.ppl").read_bytes()
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "fit.ppl"

    def from_bytes(content):
        path.write_bytes(content)
        return ppl.load(path)

    return from_bytes


def members(content=WHOLE):
    with zipfile.ZipFile(io.BytesIO(content)) as file:
        return {name: file.read(name) for name in file.namelist()}


def zipped(files, sealed=True, compression=zipfile.ZIP_STORED):
    """A `sealed` file has a checksum that matches, so the reader sees what is in it."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as file:
        for name, data in files.items():
            if not (sealed and name == "checksum"):
                file.writestr(name, data)
        if sealed:
            file.writestr("checksum", archive._checksum(file.infolist()))
    return content.getvalue()


def edited(old, new, content=WHOLE, **options):
    files = members(content)
    assert old in files["fit.json"]
    return zipped({**files, "fit.json": files["fit.json"].replace(old, new)}, **options)


def test_the_helpers_make_a_sound_file(load):
    assert load(zipped(members()))["mu"].mean == pytest.approx(1.5)


@seeded
@given(st.integers(2, len(WHOLE) - 1))
def test_a_cut_file_is_refused(load, length):
    with pytest.raises(ppl.StorageError, match=r"Cannot load .*fit\.ppl.* cut short"):
        load(WHOLE[:length])


@seeded
@given(st.dictionaries(st.integers(0, len(WHOLE) - 1), st.integers(1, 255), min_size=1, max_size=3))
def test_changed_bytes_are_refused_or_change_nothing(load, flips):
    expected = posteriors(load(WHOLE))
    try:
        fit = load(bytes(byte ^ flips.get(place, 0) for place, byte in enumerate(WHOLE)))
    except ppl.StorageError:
        return
    assert posteriors(fit) == expected


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@seeded
@given(
    st.sampled_from(["groups", "inferred", "level", "updated", "gibbs"]),
    st.integers(0, 10**6),
    st.sampled_from(
        [None, True, -1, 0, 3, 10**12, 0.5, "", "y", "x)\nraise", [], [[]], {}, {"array": 0, "shape": [9]}]
    ),
)
def test_any_document_loads_or_is_refused(load, name, place, value):
    files = members((FOLDER / f"{name}.ppl").read_bytes())
    document = json.loads(files["fit.json"])
    every = list(places(document))
    node, key = every[place % len(every)]
    node[key] = value
    try:
        fit = load(zipped({**files, "fit.json": json.dumps(document)}))
    except ppl.StorageError as error:
        assert str(error).startswith("Cannot load")
    else:
        assert list(fit.posterior.graph.variables) == [each["name"] for each in document["models"][0]["variables"]]


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", pickle.dumps({"a": 1}), zipped({"a.npy": b""})])
def test_a_foreign_file_is_refused(load, content):
    with pytest.raises(ppl.StorageError, match="not a saved fit"):
        load(content)


def test_a_newer_file_asks_for_an_upgrade(load):
    with pytest.raises(ppl.StorageError, match="version 99, and this release reads up to .* Upgrade"):
        load(edited(b'"version":1', b'"version":99', sealed=False))


def test_an_edit_is_noticed(load):
    with pytest.raises(ppl.StorageError, match="checksum"):
        load(edited(b'["number",1.0]', b'["number",2.0]', sealed=False))


def test_a_function_is_one_of_those_known(load):
    with pytest.raises(ppl.StorageError, match="unknown function"):
        load(edited(b'["number",1.0]', b'["apply","print",[["number",1.0]]]'))


def header(shape, dtype="<f8"):
    content = io.BytesIO()
    np.lib.format.write_array_header_1_0(content, {"descr": dtype, "fortran_order": False, "shape": shape})
    return content.getvalue()


@pytest.mark.parametrize(
    "make",
    [
        lambda: zipped({**members(), "0.npy": header((10**9,))}),
        lambda: zipped({**members(), "0.npy": header((1,), "|O") + pickle.dumps(1, 1).ljust(8)}),
        lambda: zipped({**members(), "fit.json": b" " * 20_000_000}, compression=zipfile.ZIP_DEFLATED),
        lambda: zipped({**members(), "fit.json": b"[" * 100_000}),
        lambda: edited(b'["number",1.0]', b'["residual",' * 800 + b'["number",1.0]' + b"]" * 800),
        lambda: edited(b'"t":8', b'"t":1000000000', (FOLDER / "level.ppl").read_bytes()),
    ],
    ids=["header", "objects", "compressed", "nested lists", "nested expression", "plate"],
)
def test_a_small_file_cannot_ask_for_much(load, make):
    content = make()
    tracemalloc.start()
    try:
        with pytest.raises(ppl.StorageError, match="damaged"):
            load(content)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_earlier_file_whole(tmp_path, monkeypatch, failure):
    path = tmp_path / "fit.ppl"
    path.write_bytes(WHOLE)

    def fail(*arguments, **keywords):
        assert path.read_bytes() == WHOLE  # as a kill would find it
        raise failure

    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(type(failure)):
        made("coin")[0].save(path)
    assert path.read_bytes() == WHOLE and list(tmp_path.iterdir()) == [path]


def test_a_missing_folder_is_reported_by_the_name_given(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere.fit\.ppl"):
        made("coin")[0].save(tmp_path / "nowhere" / "fit.ppl")
