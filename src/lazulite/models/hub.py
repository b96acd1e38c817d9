"""Finding a published model's files, in a folder or on the Hugging Face hub."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from lazulite.core.extras import require
from lazulite.files.saving import FilePath, FormatError, arrays_in

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class Repository:
    """The files of a model: `Repository("timm/resnet18.a1_in1k")`, or `Repository("my/folder")`.

    A folder wins over a name on the hub. A file from the hub is downloaded when it is first asked
    for, and read from the hub client's cache after that, without touching the network.
    `needs` and `weights` name the files that the caller reads, for error messages.
    """

    def __init__(
        self,
        source: FilePath,
        needs: Sequence[str] = ("config.json",),
        weights: str = f"{_WEIGHTS} (or its shards and their index)",
    ) -> None:
        self.name, self._needs = (
            os.fspath(source),
            " and ".join(filter(None, [", ".join(needs), weights])),
        )
        self.found: dict[str, Path] = {}  # the files that have been asked for, and exist
        self.unknown: list[str] = []  # those of which the hub could not be asked
        path = Path(source).expanduser()
        self._folder = path.absolute() if path.is_dir() else None
        self._snapshot: Path | None = None  # of the first file, so that all come from one commit
        self._unreachable = ""  # why the hub is of no use, once that is known
        if path.is_file():
            raise NotADirectoryError(f"{source} is a file, but a model is a folder of them.")
        if not self._folder and not (isinstance(source, str) and _NAME.fullmatch(source)):
            raise FileNotFoundError(f"{source} is neither a folder nor a name on the hub.")

    def find(self, name: str, required: bool = False) -> Path | None:
        """The path of a file, or None if the model lacks it or the hub cannot be reached."""
        if not all(map(_is_file_name, name.split("/"))):
            raise FormatError(f"{self.name} refers to {name!r:.80}, which is not a file within it.")
        path = self._folder / name if self._folder else self._from_hub(name, required)
        if path is None or not path.is_file():
            return None
        return self.found.setdefault(name, path)

    def _from_hub(self, name: str, required: bool) -> Path | None:
        hub = require("huggingface_hub", "pretrained")
        revision = self._snapshot.name if self._snapshot else None
        found = hub.try_to_load_from_cache(self.name, name, revision=revision)
        note = self._note_of_absence(name)
        if found is None and not self._unreachable and (required or not (note and note.exists())):
            found = self._download(name, revision)
        if found is None and self._unreachable and not (note and note.exists()):
            self.unknown.append(name)
        if not isinstance(found, str):  # the cache has a marker for files that do not exist
            return None
        self._snapshot = Path(found).parents[name.count("/")]
        return Path(found)

    def _download(self, name: str, revision: str | None) -> str | None:
        hub, errors = (require(f"huggingface_hub{m}", "pretrained") for m in ("", ".errors"))
        try:
            return hub.hf_hub_download(self.name, name, revision=revision)
        except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
            # The client takes a bare 404 or 403 for a dead network, but keeps it as the cause.
            response = getattr(error, "response", getattr(error.__cause__, "response", None))
            status = None if response is None else response.status_code
            unknown = type(error) is errors.RepositoryNotFoundError
        if unknown or (status == 404 and name == "config.json"):
            raise FileNotFoundError(
                f"{self.name} is not a folder, and the hub has no open model of that name.\n"
                "  fix: check the spelling. For a private or gated model, run `hf auth login`."
            )
        if status in (401, 403):
            raise PermissionError(
                f"the hub refuses access to {name} of {self.name} (HTTP {status}).\n  fix: for a"
                " private or gated model, get access and run `hf auth login`. A mirror or proxy"
                " may also allow only some models."
            )
        if status != 404:  # the client retries for a long time, so ask it only once
            self._unreachable = f"answers HTTP {status}" if status else "cannot be reached"
        elif note := self._note_of_absence(name):
            with suppress(OSError):  # in a cache that is read-only, it is asked for each time
                note.parent.mkdir(parents=True, exist_ok=True)
                note.touch()
        return None

    def _note_of_absence(self, name: str) -> Path | None:
        """The client remembers the hub's 404 but not a mirror's, so we keep our own notes."""
        if self._snapshot is None:
            return None
        return self._snapshot.parents[1] / ".lazulite-absent" / self._snapshot.name / name

    def file(self, name: str, advice: str = "") -> Path:
        """The path of a file that must exist."""
        if path := self.find(name, required=True):
            return path
        if self._unreachable:
            raise ConnectionError(
                f"{name} of {self.name} is not cached, and the hub {self._unreachable}.\n  fix:"
                f" download {self._needs} from https://huggingface.co/{self.name} into the folder"
                f" {Path(self.name).absolute()}."
            )
        raise FileNotFoundError(f"{self.name} has no {name}.{advice}")

    def settings(self, name: str, required: bool = True, kind: type = dict) -> Any:
        """The object, or the list, in a JSON file. A missing optional file gives an empty one."""
        path = self.file(name) if required else self.find(name)
        try:
            found = json.loads(path.read_bytes()) if path else kind()
        except (ValueError, RecursionError) as error:
            raise FormatError(f"cannot read {path} as JSON: {error}.") from None
        if not isinstance(found, kind):
            raise FormatError(f"{path} holds a {type(found).__name__}, not a {kind.__name__}.")
        return found

    def weights(self) -> Iterator[tuple[str, np.ndarray[Any, Any]]]:
        """Each weight with its name, in the type that it was published in, read one at a time."""
        for path in self._weight_files():
            yield from arrays_in(path)

    def _weight_files(self) -> list[Path]:
        if self.find(_WEIGHTS) or not self.find(_INDEX):
            return [self.file(_WEIGHTS, " Pickles are never loaded, because they can run code.")]
        places = self.settings(_INDEX).get("weight_map")
        if not isinstance(places, dict) or not all(map(_is_file_name, places.values())):
            raise FormatError(f"{_INDEX} of {self.name} does not map weights to files beside it.")
        return [self.file(shard) for shard in sorted(set(places.values()))]


def _is_file_name(name: Any) -> bool:
    return isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name) is not None
