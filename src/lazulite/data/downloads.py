"""Fetching a file whose checksum is known."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

MAX_BYTES = 256 << 20
_TIMEOUT = 60  # seconds without an answer


def download(
    url: str, path: Path, checksum: str, algorithm: str = "md5", limit: int | None = None
) -> None:
    """Save a URL as `path`, with a progress bar. If anything goes wrong, no file is left."""
    from http.client import HTTPException
    from urllib.request import urlopen

    from tqdm import tqdm

    limit = limit or MAX_BYTES
    with whole_or_absent(path) as file:
        try:
            with urlopen(url, timeout=_TIMEOUT) as response:
                size = getattr(response, "length", None)
                bar = tqdm(desc=path.name, total=size, unit="B", unit_scale=True, disable=None)
                with bar:
                    while chunk := response.read(1 << 16):
                        bar.update(file.write(chunk))
                        if file.tell() > limit:
                            raise OSError(f"it is larger than the limit of {limit:,} bytes")
                if file.tell() < (size or 0):
                    raise OSError("it was cut short")
            file.seek(0)
            if not has_checksum(file, checksum, algorithm):
                raise OSError("its checksum is wrong, so it was cut short or altered")
        except (OSError, HTTPException) as error:
            raise OSError(
                f"cannot download {url}: {error}. You can also save it as {path} yourself."
            ) from None


def has_checksum(file: BufferedIOBase, checksum: str, algorithm: str = "md5") -> bool:
    """Whether a file's digest starts so.

    MD5 is what the data sets' makers publish. No known attack matches a given digest.
    """
    digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest().startswith(checksum)


@contextmanager
def whole_or_absent(path: Path) -> Iterator[BufferedIOBase]:
    """A file that takes this name only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.part")
    try:
        with partial.open("xb+") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
