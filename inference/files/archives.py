"""Finds the files in folders and archives, and opens them whether or not they are compressed."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO, Any, TextIO

from tomd.clients.errors import TomdError

MAX_BYTES = 3 * 2**30  # of a file that has to be read whole; ten years of Google's Records.json take about half
MAX_DEPTH = 3  # archives within archives
BAG_SUFFIXES = (".mcap", ".db3", ".bag")

_DECOMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}  # imported late: some builds of Python lack two of them
_ZIPS, _TARS = (".zip", ".kmz"), (".tar", ".tgz")
# zipfile raises RuntimeError for a password or an unknown method, and bz2 a bare OSError.
_DAMAGE = (EOFError, OSError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


class UnreadableError(TomdError):
    """A file is damaged, or is not what its name says. This differs from a readable file that has a bad row."""


class File:
    """A file on disk or in an archive. Its `path` goes through an archive as through a folder.

    `stem` and `suffix` are those of the name without its compression, so both a.GPX and a.gpx.gz have ".gpx".
    """

    def __init__(self, path: Path, opener: Callable[[], Any] | None = None) -> None:
        self.path = path
        self._opener: Callable[[], Any] = opener or partial(path.open, "rb")
        self._decompressor = _DECOMPRESSORS.get(path.suffix.lower())
        name = Path(path.stem if self._decompressor else path.name)
        self.stem, self.suffix = name.stem, name.suffix.lower()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _reported(self.path), self._opener() as stream:
            yield import_module(self._decompressor).open(stream) if self._decompressor else stream

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        with self.open() as stream, TextIOWrapper(stream, "utf-8-sig", newline="") as text:
            yield text

    def read(self) -> bytearray:
        content = bytearray()
        with self.open() as stream:
            while len(content) <= MAX_BYTES and (chunk := stream.read(2**20)):
                content += chunk
        if len(content) > MAX_BYTES:
            raise TomdError(f"{self.path} holds more than {MAX_BYTES / 2**30:g} GiB; split it")
        return content

    @property
    def is_archive(self) -> bool:
        return self.suffix in (*_ZIPS, *_TARS)


def is_bag(path: Path) -> bool:
    """Whether the path is a rosbag: the folder that ROS 2 records, one of the files in it, or a ROS 1 bag."""
    return path.suffix in BAG_SUFFIXES or (path / "metadata.yaml").is_file()


def is_collection(path: Path) -> bool:
    """Whether the path is a folder or an archive of files."""
    return not is_bag(path) if path.is_dir() else File(path).is_archive


def files_in(path: Path) -> Iterator[File]:
    """Every file at or below a path. One from an archive can be opened only until the next is taken."""
    if not path.is_dir() or is_bag(path):
        yield from _members(File(path), 0)
    elif path.resolve() not in (parent.resolve() for parent in path.absolute().parents if path.is_symlink()):
        for child in sorted(path.iterdir()):
            yield from files_in(child)


def _members(file: File, depth: int) -> Iterator[File]:
    if file.path.name.startswith("._"):  # macOS keeps another file's attributes in it
        return
    if not file.is_archive or file.stem.startswith("."):
        yield file
        return
    if depth == MAX_DEPTH:
        raise TomdError(f"{file.path}: archives may be nested {MAX_DEPTH} deep; unpack it")
    # Seeking backward in another archive would unpack that again from its start.
    with _reported(file.path), BytesIO(file.read()) if depth else file.open() as stream:
        for name, opener in _zip(stream) if file.suffix in _ZIPS else _tar(stream):
            yield from _members(File(file.path / name.replace("\\", "/").lstrip("/"), opener), depth + 1)


def _zip(stream: IO[bytes]) -> Iterator[tuple[str, Callable[[], Any]]]:
    with zipfile.ZipFile(stream) as archive:
        yield from ((each.filename, partial(archive.open, each)) for each in archive.infolist() if not each.is_dir())


def _tar(stream: IO[bytes]) -> Iterator[tuple[str, Callable[[], Any]]]:
    with tarfile.open(fileobj=stream) as archive:
        yield from ((each.name, partial(archive.extractfile, each)) for each in archive if each.isfile())


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (isinstance(error, _DAMAGE) or type(error).__name__ == "LZMAError"):
            raise
        if getattr(error, "filename", None):  # the file is missing or forbidden, which the command line reports
            raise
        raise UnreadableError(f"{path} cannot be read: {error}") from error
