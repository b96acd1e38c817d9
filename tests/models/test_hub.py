"""Finding a model's files in a folder and in the hub client's cache."""

import hashlib
import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save_file

from lazulite.files.saving import FormatError
from lazulite.models import text_encoder
from lazulite.models.hub import Repository
from models import tiny


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))


def publish(folder):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text('{"width": 3}')
    save_file({"w": np.ones(3, ml_dtypes.bfloat16)}, folder / "model.safetensors")


def test_the_offline_error_names_a_folder_that_then_works(tmp_path):
    with pytest.raises(ConnectionError, match="config.json and model.safetensors") as raised:
        Repository("maker/tiny").settings("config.json")
    assert "https://huggingface.co/maker/tiny" in str(raised.value)
    publish(Path(str(raised.value).rpartition("into the folder ")[2].removesuffix(".")))
    assert Repository("maker/tiny").settings("config.json") == {"width": 3}


def test_cached_files_need_no_network(tmp_path):
    cached, commit = tmp_path / "cache/models--maker--tiny", "a" * 40
    publish(cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    repository = Repository("maker/tiny")
    assert repository.settings("absent.json", required=False) == {}
    [(name, array)] = repository.weights()
    assert (name, array.dtype.name, array.tolist()) == ("w", "bfloat16", [1, 1, 1])


def test_a_pooling_that_cannot_be_looked_up_is_not_guessed(tmp_path):
    cached, commit = tmp_path / "cache/models--maker--tiny", "a" * 40
    for folder in (f"snapshots/{commit}", "refs"):
        (cached / folder).mkdir(parents=True)
    (cached / "refs/main").write_text(commit)
    tiny.publish_bert(cached / "snapshots" / commit)
    model = text_encoder("maker/tiny")
    assert model([1, 2]).shape == (2, tiny.WIDTH)
    with pytest.raises(ConnectionError, match="modules.json of maker/tiny is not cached"):
        model.embed("a")


def test_shards_are_read_only_from_beside_their_index(tmp_path):
    def index(**places):
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
        return {name: array.item() for name, array in Repository(tmp_path).weights()}

    save_file({"a": np.array([1.0]), "b": np.array([2.0])}, "1.safetensors")
    save_file({"c": np.array([3.0])}, "2.safetensors")
    found = index(a="1.safetensors", b="1.safetensors", c="2.safetensors")
    assert found == {"a": 1, "b": 2, "c": 3}
    with pytest.raises(FileNotFoundError, match="has no 3.safetensors"):
        index(a="3.safetensors")
    with pytest.raises(FormatError, match="files beside it"):
        index(a="../1.safetensors")


def test_mistakes_are_named(tmp_path):
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(FormatError, match="config.json as JSON"):
        Repository(tmp_path).settings("config.json")
    with pytest.raises(FileNotFoundError, match="Pickles are never loaded"):
        list(Repository(tmp_path).weights())
    with pytest.raises(NotADirectoryError, match="a model is a folder"):
        Repository("config.json")
    for missing in ("./absent", "a/b/c", Path("absent")):
        with pytest.raises(FileNotFoundError, match="neither a folder nor a name"):
            Repository(missing)


@pytest.fixture
def mirror(monkeypatch):
    """A mirror on loopback, which answers a bare 404 or `mirror.status` for what it lacks."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.split("/", 5)[-1]
            server.asked.append(name)
            body = server.files.get(name, b"")
            self.send_response(200 if body else server.status)
            if body:
                self.send_header("X-Repo-Commit", "b" * 40)
                self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.status = [], 404
        server.files = {"config.json": b"{}", "part/config.json": b'{"a": 1}', "last.json": b"{ }"}
        endpoint = f"http://127.0.0.1:{server.server_port}"
        assert huggingface_hub.hf_hub_url("a/b", "c", endpoint=endpoint).startswith(endpoint)
        download = partial(huggingface_hub.hf_hub_download, endpoint=endpoint, token=False)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_bare_404_means_that_a_file_is_absent_and_is_asked_once(mirror):
    for _ in range(2):
        mirror.asked.clear()
        repository = Repository("maker/tiny")
        assert repository.settings("config.json") == {}
        assert repository.find("optional.json") is None
        assert repository.settings("part/config.json") == {"a": 1}
        assert repository.file("last.json").parent.name == "b" * 40
    assert mirror.asked == []
    with pytest.raises(FileNotFoundError, match="has no optional.json"):
        repository.file("optional.json")
    with pytest.raises(FormatError, match="not a file within it"):
        repository.find("../config.json")


@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [(403, PermissionError, "refuses access.*403"), (404, FileNotFoundError, "no open model")],
)
def test_a_refusal_is_reported_as_one(mirror, status, error, cause):
    mirror.files, mirror.status = {}, status
    with pytest.raises(error, match=cause):
        Repository("maker/tiny").settings("config.json")
