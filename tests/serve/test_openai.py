"""OpenAI's own client against the server."""

import openai
import pytest
from numpy.testing import assert_allclose

from lazulite.models import LanguageModel, language_model, text_encoder
from models import tiny

ASKED = [{"role": "user", "content": "Hi"}]

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # its plain completions


def client_of(app, key="unused"):
    return openai.OpenAI(base_url=f"http://127.0.0.1:{app.port}/v1", api_key=key, max_retries=0)


@pytest.fixture
def model(tmp_path):
    return language_model(tiny.publish(tmp_path, "llama"))


def test_chat(serve, model):
    prompt = model.tokenizer.encode("<s>user: Hi</s><s>assistant: ")
    expected = model.tokenizer.decode(tiny.greedy("llama", prompt, 12))
    client = client_of(serve(model))
    assert [each.id for each in client.models.list()] == [client.models.retrieve("tiny").id]

    whole = client.chat.completions.create(model="tiny", messages=ASKED, max_tokens=12)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (
        expected,
        "length",
    )
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(prompt), 12)

    parts = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    options = {"max_completion_tokens": 12, "stream_options": {"include_usage": True}}
    with client.chat.completions.stream(model="tiny", messages=parts, **options) as stream:
        assert "".join(x.delta for x in stream if x.type == "content.delta") == expected
        assert stream.current_completion_snapshot.usage == whole.usage


def test_completions(serve, model):
    ids = model.tokenizer.encode("Hello")
    expected = model.generate(["Hello", "a"], 10)
    create = client_of(serve(model)).completions.create
    found = create(model="tiny", prompt=["Hello", "a"], max_tokens=10, n=2).choices
    assert [choice.text for choice in found] == [expected[0]] * 2 + [expected[1]] * 2
    chunks = create(model="tiny", prompt=ids, max_tokens=10, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected[0]
    stop = next(character for character in expected[0] if character.isascii())
    [cut] = create(model="tiny", prompt="Hello", stop=[stop]).choices
    assert (cut.text, cut.finish_reason) == (expected[0].partition(stop)[0], "stop")

    def drawn(seed):
        return create(model="tiny", prompt="a", max_tokens=6, temperature=2, seed=seed).choices

    assert drawn(1) == drawn(1) != drawn(2)


def test_the_next_turn_reads_only_what_is_new(serve, model, monkeypatch):
    create = client_of(serve(model)).completions.create
    first = list(range(30))
    create(model="tiny", prompt=[first, [7]], max_tokens=3)
    second, reads, extend = [*first, *tiny.greedy("llama", first, 3), 9], [], LanguageModel.extend
    monkeypatch.setattr(
        LanguageModel, "extend", lambda *a, **k: reads.append(a[2]) or extend(*a, **k)
    )
    [choice] = create(model="tiny", prompt=second, max_tokens=4).choices
    assert choice.text == model.tokenizer.decode(tiny.greedy("llama", second, 4))
    assert reads[0] == [second[-2:]]


def test_embeddings(serve, tmp_path):
    client = client_of(serve(text_encoder(tiny.publish_bert(tmp_path))))
    expected = [tiny.bert_states(ids).mean(0) for ids in ([2, 5, 7, 3], [2, 6, 3])]
    for options in ({}, {"encoding_format": "float"}):
        found = client.embeddings.create(model="tiny", input=["good film", "bad"], **options)
        assert_allclose([each.embedding for each in found.data], expected, atol=1e-5)
        assert found.usage.total_tokens == 7
    with pytest.raises(openai.BadRequestError, match="input 1 is over this model's limit of 24"):
        client.embeddings.create(model="tiny", input=["a", "a " * 23])
    with pytest.raises(openai.NotFoundError, match="offers only .*/v1/embeddings"):
        client.chat.completions.create(model="tiny", messages=ASKED)


def test_the_key(serve, model):
    app = serve(model, api_key="right")
    assert client_of(app, "right").models.list().data
    with pytest.raises(openai.AuthenticationError):
        client_of(app, "wrong").models.list()
