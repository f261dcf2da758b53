"""The one way in which the library writes a file: it appears whole or not at all."""

import errno
import io
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


def write_file(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Write bytes, or text as UTF-8, with the guarantees of `writing`."""
    with writing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file whose content reaches `path` only if the block ends without an error.

    A full disk or a kill leaves the earlier file whole. A link is followed, and permissions are kept. Only a regular
    file is ever replaced: a pipe or a terminal is written to, and anything else is an `OSError`.
    """
    try:
        earlier = os.stat(path) if os.path.lexists(os.path.realpath(path)) or os.path.exists(path) else None
        is_regular = earlier is None or stat.S_ISREG(earlier.st_mode)
        with _replacing(Path(os.path.realpath(path)), earlier) if is_regular else _streaming(Path(path)) as file:
            yield file
    except OSError as error:
        error.filename = os.fspath(path)  # the user knows nothing of the temporary file
        del error.filename2
        raise


@contextmanager
def _replacing(target: Path, earlier: os.stat_result | None) -> Iterator[IO[bytes]]:
    """The content is written beside the target, flushed to disk and then renamed."""
    if earlier and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    partial = target.with_name(f".ppl-{secrets.token_hex(8)}.part")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if earlier else 0o666)) as file:
            if earlier:
                _copy_permissions(earlier, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(earlier: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):  # only the superuser can give a file away, but anyone may choose among their groups
            os.chown(path, -1, earlier.st_gid)
            os.chown(path, earlier.st_uid, -1)
    path.chmod(stat.S_IMODE(earlier.st_mode))


@contextmanager
def _streaming(target: Path) -> Iterator[IO[bytes]]:
    """A pipe that nothing reads is an error, where a plain write would wait for ever."""
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not (target.is_fifo() or target.is_char_device()):
        raise OSError(errno.EINVAL, "Not a regular file")
    yield (content := io.BytesIO())
    with open(os.open(target, os.O_WRONLY | getattr(os, "O_NONBLOCK", 0)), "wb") as stream:
        if os.name == "posix":
            os.set_blocking(stream.fileno(), True)
        stream.write(content.getbuffer())
