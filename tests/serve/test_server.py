"""The server's guards and limits, its batches, clients that leave, and `/predict`."""

import io
import re
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from lazulite.cli import main
from lazulite.models import language_model, load_predictor, text_encoder
from lazulite.serve import Limits, workers
from models import tiny
from serve.clients import answer, call, send, wait_until

FIXTURES = Path(__file__).parents[1] / "fixtures"
CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
ASKED = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}


@pytest.fixture
def model(tmp_path):
    return language_model(tiny.publish(tmp_path, "llama", eos_token_id=None))


@pytest.fixture
def held(monkeypatch):
    """Hold up a model's method until `release` is set. It notes the calls, and the jobs sent."""

    def hold(model, name):
        def waiting(*args, **options):
            spy.calls.append(args)
            spy.release.wait(60)
            return method(*args, **options)

        method = getattr(model, name)
        monkeypatch.setattr(model, name, waiting)
        return spy

    spy, submit = (
        SimpleNamespace(calls=[], jobs=[], release=threading.Event()),
        workers.Worker.submit,
    )
    monkeypatch.setattr(workers.Worker, "submit", lambda *a: (submit(*a), spy.jobs.append(a[1])))
    yield hold
    spy.release.set()


BAD = [
    (CHAT, b"{", 400, "not valid JSON"),
    (CHAT, b"\xff\xfe\xfd", 400, "not valid JSON"),
    (CHAT, b"[" * 100_000, 400, "not valid JSON"),
    (CHAT, [], 400, "must be a JSON object"),
    (CHAT, {}, 400, "messages is missing"),
    (CHAT, {"messages": ["Hi"]}, 400, "each message must be"),
    (CHAT, {"messages": [{"role": "tool", "content": ""}]}, 400, "role"),
    (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "content"),
    (CHAT, {"messages": [{"role": "user", "content": "\ud800"}]}, 400, "surrogate"),
    (CHAT, ASKED | {"tools": [{}]}, 400, "tools is not supported"),
    (CHAT, ASKED | {"temperature": "hot"}, 400, "temperature"),
    (CHAT, ASKED | {"temperature": 10**400}, 400, "temperature"),
    (CHAT, ASKED | {"top_p": 2}, 400, "top_p"),
    (CHAT, ASKED | {"max_tokens": 0}, 400, "max_tokens"),
    (CHAT, ASKED | {"stop": [""]}, 400, "stop"),
    (CHAT, ASKED | {"n": 17}, 400, "from 1 to 16"),
    (CHAT, ASKED | {"chat_template_kwargs": {"messages": True}}, 400, "chat_template_kwargs"),
    (COMPLETE, {"prompt": "a" * 101}, 400, "too long.*100 tokens"),
    (COMPLETE, {"prompt": "a" * 3_000_000}, 400, "too long"),
    (COMPLETE, {"prompt": [999]}, 400, "not a token id"),
    (COMPLETE, {"prompt": [[]]}, 400, "empty"),
    (COMPLETE, {"prompt": "a" * 4_000_000}, 413, "4,000,000 bytes"),
    (COMPLETE, iter([b" " * 1_000_001] * 4), 413, "4,000,000 bytes"),
    (COMPLETE, None, 405, "offers only"),
    ("/v1/models/other", None, 404, "the only model"),
]


def test_bad_input_is_named_and_the_server_carries_on(serve, model):
    port = serve(model, limits=Limits(context=100)).port
    for path, body, status, cause in BAD:
        found, reply = call(port, path, body)
        assert found == status, reply
        assert re.search(cause, reply["error"]["message"]), reply
    assert call(port, CHAT, ASKED | {"tools": [], "logprobs": False, "user": "x"})[0] == 200


@pytest.mark.parametrize("kind", ["chat", "completions", "embeddings", "table"])
def test_no_value_of_any_field_makes_the_server_fail(serve, model, tmp_path, kind):
    sampling = "temperature top_p top_k min_p repetition_penalty presence_penalty seed n stop"
    if kind == "table":
        model = load_predictor(FIXTURES / "table-predictor-v1.safetensors")
    elif kind == "embeddings":
        model = text_encoder(tiny.publish_bert(tmp_path / "bert"))
    path, good, others = {
        "chat": (CHAT, ASKED, "max_completion_tokens stream_options chat_template_kwargs"),
        "completions": (COMPLETE, {"prompt": "a", "max_tokens": 1}, sampling),
        "embeddings": ("/v1/embeddings", {"input": "a"}, "dimensions encoding_format"),
        "table": ("/predict", {"size": 1, "colour": "red"}, "records other"),
    }[kind]
    values = [None, True, -1, 0, 10**400, 1e308, 1e-320, "", "\0\ud800", [], [None], [[True]]]
    port = serve(model, limits=Limits(context=28)).port
    for name in [*good, *others.split()]:
        for value in [*values, {"self": True}]:
            status, reply = call(port, path, good | {name: value})
            assert status in (200, 400), (name, value, reply)


def test_only_its_own_names_and_origin_are_served(serve, model):
    port, keyed = serve(model, hosts=["Models.test"]).port, serve(model, api_key="k").port
    for host in ("localhost", f"[::1]:{port}", "models.test:80"):
        assert call(port, "/v1/models", Host=host)[0] == 200
    for host in ("other.test", "localhost.other.test", "a@localhost", "192.0.2.1", ""):
        assert call(port, "/v1/models", Host=host)[0] == 403
    assert call(port, CHAT, ASKED, Origin="http://other.test")[0] == 403
    assert call(keyed, "/v1/models", Host="192.0.2.1", Authorization="Bearer k")[0] == 200
    assert call(keyed, "/v1/models", Authorization="Bearer é")[0] == 401
    assert call(keyed, "/v1/models")[0] == 401


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--host", "0.0.0.0"], "needs an API key"),
        (["--host", ""], "needs an API key"),
        (["--host", "::", "--api-key", ""], "an API key is one or more"),
    ],
)
def test_another_address_needs_a_key(args, cause, capsys, monkeypatch):
    monkeypatch.setenv("LAZULITE_API_KEY", "")
    monkeypatch.setattr("socket.create_server", None)
    assert main(["serve", "absent", *args]) == 1
    assert cause in capsys.readouterr().err


def test_requests_share_a_batch_and_the_queue_has_a_limit(serve, model, held):
    prompts = ["one", "two", "three", "four"]
    expected, spy = [model.generate(prompt, 6) for prompt in prompts], held(model, "extend")
    port = serve(model, limits=Limits(requests=4, batch=3)).port
    sent = [send(port, COMPLETE, {"prompt": prompt, "max_tokens": 6}) for prompt in prompts]
    wait_until(lambda: len(spy.jobs) == 4)
    assert call(port, CHAT, ASKED)[0] == 429
    spy.release.set()
    assert [answer(each)[1]["choices"][0]["text"] for each in sent] == expected
    assert max(len(ids) for _, ids in spy.calls) == 3


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_generation(serve, model, held, stream):
    spy, app = held(model, "extend"), serve(model, limits=Limits(batch=1))
    sent = [send(app.port, COMPLETE, {"prompt": "a", "stream": stream}) for _ in range(2)]
    wait_until(lambda: len(spy.jobs) == 2 and spy.calls)
    for connection in sent:
        connection.close()
    wait_until(lambda: app.requests == 0)
    spy.release.set()
    assert call(app.port, CHAT, ASKED)[0] == 200
    assert sorted(generation.count for generation in spy.jobs[:2]) == [0, 1]


def test_a_failure_of_the_model_ends_only_the_requests_under_way(serve, model, monkeypatch):
    port = serve(model).port
    with monkeypatch.context() as patch:
        patch.setattr(model, "extend", None)
        assert call(port, CHAT, ASKED)[0] == 500
    assert call(port, CHAT, ASKED)[0] == 200


def test_records_share_a_batch_but_not_their_errors_or_notes(serve, held):
    model = load_predictor(FIXTURES / "table-predictor-v1.safetensors")
    spy, port = held(model, "answers"), serve(model).port
    red, green = {"size": 8, "colour": "red"}, {"size": 2, "colour": "green"}

    def together(*bodies):
        spy.release.clear(), spy.calls.clear(), spy.jobs.clear()
        sent = []
        for body in (red, *bodies):
            sent.append(send(port, "/predict", body))
            wait_until(lambda: spy.calls and len(spy.jobs) == len(sent))
        spy.release.set()
        return list(map(answer, sent))[1:]

    found = [reply["predictions"] for _, reply in together([green, red], {"records": [green]})]
    values = [row["prediction"] for rows in found for row in rows]
    assert values == pytest.approx([21.991, 128.770, 21.991], abs=0.01)
    assert [len(data) for (data,) in spy.calls] == [1, 3]

    (_, plain), (_, odd), (status, bad) = together(red, red | {"colour": "mauve"}, {"size": 1})
    assert plain["notes"] == [] and "mauve" in odd["notes"][0]
    assert status == 400 and "colour" in bad["error"]["message"]
    for body in (str(FIXTURES), [str(FIXTURES)], [], {"size": [1], "colour": "red"}):
        assert call(port, "/predict", body)[0] == 400


def test_image_bytes(serve, tmp_path):
    port = serve(load_predictor(FIXTURES / "image-predictor-v1.safetensors")).port
    Image.new("RGB", (20, 9), "blue").save(file := io.BytesIO(), "PNG")
    [row] = call(port, "/predict", file.getvalue())[1]["predictions"]
    assert (row["prediction"], row["probabilities"]["blue"]) == ("blue", row["probability"])
    (path := tmp_path / "blue.png").write_bytes(file.getvalue())
    for body, status in [(bytes(path), 400), (file.getvalue()[:50], 400), ({"path": "a"}, 415)]:
        assert call(port, "/predict", body)[0] == status


def test_a_text_classifier(serve, tmp_path):
    model = text_encoder(tiny.publish_bert(tmp_path), num_classes=3)
    [[best, *_]] = model.classify("good")
    [row] = call(serve(model).port, "/predict", {"input": "good"})[1]["predictions"]
    assert (row["prediction"], row["probability"]) == (best.label, best.probability)
