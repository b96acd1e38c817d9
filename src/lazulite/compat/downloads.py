"""`torch.hub`'s files of weights, and the file helpers in `torchvision.datasets.utils`."""

from __future__ import annotations

import gzip
import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import lazulite as lz
from lazulite.data.downloads import download, has_checksum, whole_or_absent

_LIMIT = 1 << 40  # bytes: the program chose this file, so only the disk limits it
_chosen: list[str] = []


def set_dir(d: Any) -> None:
    """Keep downloaded weights in this folder."""
    _chosen[:] = [os.path.expanduser(d)]


def get_dir() -> str:
    """The folder of downloaded weights. It is PyTorch's, so what that has fetched is used."""
    cache = os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    home = os.path.expanduser(os.environ.get("TORCH_HOME", cache))
    return _chosen[0] if _chosen else os.path.join(home, "hub")


def download_url_to_file(
    url: str, dst: Any, hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Save a URL, if its SHA-256 starts as given."""
    download(url, Path(dst).expanduser(), hash_prefix or "", "sha256", _LIMIT)


def _name_in(url: str) -> str:
    return os.path.basename(urlparse(url).path)


def load_state_dict_from_url(
    url: str,
    model_dir: Any = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """`lz.load` of a file that is downloaded once. Its name may end in `-<start of SHA-256>`."""
    path = Path(model_dir or Path(get_dir(), "checkpoints"), file_name or _name_in(url))
    if not path.exists():
        named = re.search(r"-([a-f0-9]*)\.", path.name) if check_hash else None
        download_url_to_file(url, path, named[1] if named else None)
    return lz.load(path, map_location)


load_url = load_state_dict_from_url


def check_integrity(fpath: Any, md5: str | None = None) -> bool:
    """Whether the file exists, and has this checksum."""
    if not os.path.isfile(fpath) or md5 is None:
        return os.path.isfile(fpath)
    with open(fpath, "rb") as file:
        return has_checksum(file, md5)


def download_url(url: str, root: Any, filename: Any = None, md5: str | None = None) -> None:
    """Save a URL in a folder, unless it is there already."""
    path = Path(root, filename or _name_in(url)).expanduser()
    if not check_integrity(path, md5):
        download(url, path, md5 or "", limit=_LIMIT)


def extract_archive(from_path: Any, to_path: Any = None, remove_finished: bool = False) -> Any:
    """Unpack a zip, tar or gzip file. Nothing is written outside the folder."""
    path = Path(from_path)
    folder = Path(to_path or path.parent)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as zipped:
            zipped.extractall(folder)
    elif path.suffix == ".gz" and not path.name.endswith(".tar.gz"):
        with gzip.open(path) as packed, whole_or_absent(folder / path.stem) as file:
            shutil.copyfileobj(packed, file)
    else:
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
    if remove_finished:
        path.unlink()
    return type(from_path)(folder)


def download_and_extract_archive(
    url: str,
    download_root: Any,
    extract_root: Any = None,
    filename: Any = None,
    md5: str | None = None,
    remove_finished: bool = False,
) -> None:
    """`download_url`, and then `extract_archive`."""
    download_url(url, download_root, filename, md5)
    path = Path(download_root, filename or _name_in(url)).expanduser()
    extract_archive(path, extract_root, remove_finished)


def _listed(root: Any, prefix: bool, wanted: Any) -> list[str]:
    with os.scandir(os.path.expanduser(root)) as entries:
        return [entry.path if prefix else entry.name for entry in entries if wanted(entry)]


def list_dir(root: Any, prefix: bool = False) -> list[str]:
    """The folders in a folder."""
    return _listed(root, prefix, os.DirEntry.is_dir)


def list_files(root: Any, suffix: str | tuple[str, ...], prefix: bool = False) -> list[str]:
    """The files in a folder whose names end so."""
    return _listed(root, prefix, lambda entry: entry.is_file() and entry.name.endswith(suffix))


def verify_str_arg(
    value: str, arg: Any = None, valid_values: Iterable[str] | None = None, custom_msg: Any = None
) -> str:
    """`value`, if it is one of those allowed."""
    if not isinstance(value, str) or (valid_values is not None and value not in valid_values):
        raise ValueError(custom_msg or f"{arg} is one of {valid_values}, not {value!r}.")
    return value
