"""Every writer of a file leaves the earlier one whole when it fails, and replaces only regular files."""

import os
import stat
from contextlib import contextmanager

import pytest
from helpers.saved_cases import made

import ppl
from ppl.cli import main
from ppl.examples import gmm

resource = pytest.importorskip("resource")


def draw(path):
    if main(["draw", gmm.__file__, "-o", str(path)]):
        raise OSError(path)


WRITERS = {
    "fit.ppl": lambda path: made("coin")[0].save(path),
    "report.html": lambda path: made("coin")[0].report(path),
    "diagram.svg": lambda path: gmm.model().diagram().save(path),
    "drawn.tex": draw,
}
each_writer = pytest.mark.parametrize("name", WRITERS)


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@each_writer
def test_a_full_disk_leaves_the_earlier_file(name, tmp_path, capsys):
    WRITERS[name](path := tmp_path / name)
    earlier = path.read_bytes()
    with pytest.raises(OSError, match=name), full_disk():
        WRITERS[name](path)
    assert path.read_bytes() == earlier and list(tmp_path.iterdir()) == [path]


@each_writer
def test_a_pipe_or_a_folder_is_never_replaced(name, tmp_path):
    os.mkfifo(path := tmp_path / name)
    with pytest.raises(OSError, match=name):
        WRITERS[name](path)
    assert path.is_fifo()
    path.unlink()
    path.mkdir()
    with pytest.raises(OSError, match=name):
        WRITERS[name](path)
    assert list(tmp_path.iterdir()) == [path] and path.is_dir()


def test_a_pipe_that_is_read_gets_the_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        made("coin")[0].save(pipe)
        (tmp_path / "copy").write_bytes(reader.read())
    assert pipe.is_fifo() and ppl.load(tmp_path / "copy")["p"].mean == pytest.approx(5 / 9)


def test_a_checkpoint_is_a_regular_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(ppl.StorageError, match="path of a file"):
        gmm.model(2).fit({"x": [[0.0], [1.0]]}, checkpoint=pipe)


@each_writer
def test_writing_again_keeps_a_link_and_the_permissions(name, tmp_path):
    (real := tmp_path / "real").touch()
    real.chmod(0o640)
    (link := tmp_path / name).symlink_to("real")
    WRITERS[name](link)
    assert link.is_symlink() and real.stat().st_size and stat.S_IMODE(real.stat().st_mode) == 0o640
