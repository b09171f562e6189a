"""From paths, folders, globs and URLs to the files that they name."""

from __future__ import annotations

import io
import math
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from glob import glob, has_magic
from pathlib import Path
from typing import IO, Any

import fsspec
import pyarrow as pa
from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem

from ope_lib.errors import DataError, nearest
from ope_lib.files import expanded
from ope_lib.log.formats.faults import reading
from ope_lib.log.formats.partitions import partition_keys
from ope_lib.log.spill import scratch_file
from ope_lib.redact import redact

_SHORT_BYTES = 2**18
_COMPRESSIONS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d1AY": "bz2",
    rb"\xfd7zXZ": "xz",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"\x04\x22\x4d\x18": "lz4",
}
_BOOKKEEPING = re.compile(
    r"(?:^|/)(?:\.|~\$|__MACOSX/|__pycache__/|_temporary/|_SUCCESS$|_(?:common_)?metadata$"
    r"|_(?:started|committed)_|Thumbs\.db$|desktop\.ini$)|\.crc$|_\$folder\$$|/$"
)
_NOT_DATA = re.compile(
    r"(?i)(?:^|/)(?:(?:readme|licen[cs]e)(?:\.txt)?|manifest|item_context\.csv)$"
    r"|(?:^|/)(?:result|gate-suite|policy)\.json$"
    r"|(?:\.(?:md|html|pdf|png|svg|ya?ml|toml|py|ipynb|sh|sql|skops|md5|sha256"
    r"|te?mp|bak|orig|old|(?:file)?part|partial|(?:cr)?download|inprogress|_COPYING_)|~)$"
)
_VERSIONED = re.compile(r"(?:^|/)(?:_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$)")
_IN_TABLE = re.compile(r"(?:/data)?(?:/[^/]*=[^/]*)*/[^/]*$")


@dataclass(frozen=True)
class Source:
    """One file. A worker that is sent it can open it."""

    name: str  # for messages; holds no credentials
    fs: Any = field(repr=False, compare=False)
    path: str = field(repr=False)
    url: str = field(default="", repr=False)  # as the user gave it
    keys: dict[str, str | None] = field(default_factory=dict, compare=False)  # of its partition
    growing: bool = False  # filed after the window, so its writer may not have finished
    content: bytes | None = field(default=None, repr=False, compare=False)  # if small, and held

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @cached_property
    def address(self) -> str:
        """A path or URL that is the same however the user named the file."""
        return os.path.realpath(self.path) if self.is_local else self.fs.unstrip_protocol(self.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, decompressed."""
        if self.content is not None:
            yield io.BytesIO(self.content)
            return
        with reading(self.name, self.url), self.open_raw() as file:
            compression = _compression(file)
            if compression is None:
                yield file
                return
            if compression in ("zstd", "lz4"):
                content = pa.CompressedInputStream(file, compression)
            else:
                content = compr[compression](file, mode="rb")
            with content:
                yield io.BufferedReader(_UpToCut(content)) if self.growing else content

    def open_raw(self) -> Any:
        if self.is_local:
            return Path(self.path).open("rb")
        return self.fs.open(self.path, "rb", block_size=2**22)

    def modified(self) -> float:
        """In seconds since the epoch, and infinite where the store does not say."""
        with reading(self.name, self.url), suppress(NotImplementedError):
            return float(self.fs.modified(self.path).timestamp())
        return math.inf

    def head(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    def held(self) -> Source:
        """With its content in memory if that is short, so that it is fetched only once."""
        head = self.head(_SHORT_BYTES)
        return replace(self, content=head) if len(head) < _SHORT_BYTES else self

    def lacks_footer(self) -> bool:
        """Parquet and Arrow files end as they begin, and cannot be read until they do."""
        with reading(self.name, self.url), self.open_raw() as file:
            if not (magic := re.match(b"PAR1|ARROW1", file.read(6))):
                return False
            return bool(file.seek(-magic.end(), os.SEEK_END) == 0 or file.read() != magic[0])

    def seekable(self, scratch: Path) -> Source:
        """This file or, if it is compressed, a copy that can be read at any place."""
        with self.open_raw() as file:
            if _compression(file) is None:
                return self
        with self.open() as content:
            return self.holding(content, scratch)

    def holding(self, content: IO[bytes], scratch: Path) -> Source:
        path = scratch_file(scratch, ".copy")
        with path.open("wb") as copy:
            shutil.copyfileobj(content, copy)
        return replace(self, fs=LocalFileSystem(), path=str(path))

    def keys_below_url(self) -> dict[str, str | None]:
        """The keys of the folders inside the one that the user named."""
        named = self.url if "://" in self.url else Path(self.url).absolute().as_posix()
        above = partition_keys(f"{named}/").items()
        return {key: value for key, value in self.keys.items() if (key, value) not in above}

    def beside(self, filename: str) -> Source | None:
        path = f"{self.path.rpartition('/')[0]}/{filename}"
        name = f"{self.name.removesuffix(self.path.rpartition('/')[2])}{filename}"
        with reading(name, self.url):
            return Source(name, self.fs, path, self.url) if self.fs.isfile(path) else None


class _UpToCut(io.RawIOBase):
    """As much of a compressed stream as has been written."""

    def __init__(self, content: Any) -> None:
        self._content = content

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            block = self._content.read1(len(buffer))
        except (EOFError, OSError) as error:
            if isinstance(error, OSError) and "Truncated" not in str(error):  # Arrow's word
                raise
            return 0
        buffer[: len(block)] = block
        return len(block)


def find_files(
    urls: Sequence[str], others: Sequence[object], scratch: Path
) -> tuple[list[Source], list[str]]:
    """The files to read, each once, and the names of those left out as no part of the data.

    `others` are the study's other inputs, which may lie in the same folder.
    """
    named = [other for other in others if isinstance(other, str)]
    taken = {other if "://" in other else os.path.realpath(other) for other in named}
    files: dict[str, Source] = {}
    left_out = []
    for url in dict.fromkeys(urls):
        with reading(redact(url), url):
            found = _list(url, scratch)
            _refuse_versioned(found, url)
        data = []
        for below, file in found.items():
            if below and (_NOT_DATA.search(below) or file.address in taken):
                left_out.append(file.name)
            else:
                data.append(file)
        if not data:
            raise DataError(f"There are no data files in {redact(url)}. Check the path.")
        for file in data:
            files.setdefault(file.address, file)
    return list(files.values()), left_out


def unpack(archive: Source, kind: str, scratch: Path) -> list[Source]:
    """The data files in a zip or tar archive."""
    with archive.seekable(scratch).open() as file:
        inside = fsspec.filesystem(kind, fo=file, skip_instance_cache=True)
        members = []
        for path in sorted(inside.find("")):
            if not (_BOOKKEEPING.search(path.removeprefix("./")) or _NOT_DATA.search(path)):
                keys = archive.keys | partition_keys(path)
                member = replace(archive, name=f"{archive.name}/{path}", keys=keys)
                with inside.open(path) as content:
                    members.append(member.holding(content, scratch))
        return members


def _list(url: str, scratch: Path) -> dict[str, Source]:
    """Files by their path below the folder that was named; a file named itself has the path ''."""
    fs, path = _filesystem(url)
    named = Source(redact(url), fs, path, url, partition_keys(path))
    if url.startswith(("http://", "https://")):  # many servers give only whole files
        download = scratch_file(scratch, ".copy")
        fs.get_file(path, str(download))
        return {"": replace(named, fs=LocalFileSystem(), path=str(download))}
    if fs.isfile(path):
        return {"": named}
    if fs.isdir(path):
        folder, paths = f"{url.rstrip('/')}/", _walk(fs, path)
    elif has_magic(url):
        folder = "".join(re.split(r"[*?\[]", url)[0].rpartition("/")[:2])
        if "**" in url and isinstance(fs, LocalFileSystem):  # glob would follow a circle of links
            _walk(fs, _filesystem(folder or ".")[1])
        paths = _glob(fs, url, path)
    else:  # a pipe, which can be read only once; anything else fails here with its reason
        with named.open_raw() as pipe:
            return {"": named.holding(pipe, scratch)}
    root = _filesystem(folder or ".")[1].rstrip("/")
    below = sorted({file.removeprefix(root).lstrip("/") for file in paths})
    if any(map(_VERSIONED.search, below)):
        raise _versioned(url)
    files = {name: f"{root}/{name}" for name in below if name and not _BOOKKEEPING.search(name)}
    return {
        name: Source(redact(folder) + name, fs, file, url, partition_keys(file))
        for name, file in files.items()
    }


def _refuse_versioned(files: dict[str, Source], url: str) -> None:
    """Look above the files too: a glob or a partition's folder leaves out a table's own log."""
    tables = {_IN_TABLE.sub("", file.path): file.fs for file in files.values()}
    for folder, fs in tables.items():
        logs = (fs.exists(f"{folder}/{name}") for name in ("_delta_log", ".hoodie"))
        if any(logs) or (
            fs.exists(f"{folder}/metadata")
            and any(map(_VERSIONED.search, fs.ls(f"{folder}/metadata", detail=False)))
        ):
            raise _versioned(url)


def _versioned(url: str) -> DataError:
    return DataError(
        f"{redact(url)} holds files of a Delta, Hudi or Iceberg table, which keep deleted rows. "
        "Export the table to Parquet, or read it through --query."
    )


def _walk(fs: Any, path: str, above: tuple[Path, ...] = ()) -> list[str]:
    """On a disk, fsspec would pass over linked folders and those that it may not read."""
    if not isinstance(fs, LocalFileSystem):
        return list(fs.find(path))
    if not Path(path).is_dir():
        return [path]
    real = Path(path).resolve()
    if any(folder.is_relative_to(real) for folder in above):
        raise DataError(f"{path} links to a folder that holds it. Remove the link.")
    inner = (entry.as_posix() for entry in Path(path).iterdir())
    return [file for entry in inner for file in _walk(fs, entry, (*above, real))]


def _glob(fs: Any, url: str, path: str) -> list[str]:
    if not isinstance(fs, LocalFileSystem):
        found = fs.glob(path, detail=True).items()
        return [
            file
            for match, info in found
            for file in ([match] if info["type"] == "file" else fs.find(match))
        ]
    matches = glob(path if url.startswith(("~", "file:")) else url, recursive=True)  # noqa: PTH207
    return [file for match in matches for file in _walk(fs, Path(match).absolute().as_posix())]


def _filesystem(url: str) -> tuple[Any, str]:
    if "://" in url:
        if re.match(r"(?:s3a?|gc?s)://[^/]*:.*@", url):
            raise DataError(
                f"Take the credentials out of {redact(url)}, and give them in the environment, "
                "such as in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        options = {}
        if url.startswith(("http://", "https://")):
            from aiohttp import ClientTimeout

            silence = ClientTimeout(sock_connect=30, sock_read=300)  # and no limit on the whole
            options["client_kwargs"] = {"timeout": silence}
        fs, path = fsspec.url_to_fs(url, **options)
        fs.invalidate_cache()  # a listing from an earlier run would hide new files
        return fs, path
    path = expanded(url).absolute()
    if not (url and (has_magic(url) or path.exists())):
        close = nearest(path.name, [entry.name for entry in path.parent.glob("*")])
        hint = f"Did you mean {close!r}?" if close else "Check the path."
        raise DataError(f"There is no file {redact(url)!r}. {hint}")
    return LocalFileSystem(), path.as_posix()


def _compression(file: IO[bytes]) -> str | None:
    magic = file.read(8)
    file.seek(0)
    return next((name for start, name in _COMPRESSIONS.items() if re.match(start, magic)), None)
