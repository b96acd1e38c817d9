"""Batches, masks, penalties and kept caches, against one prompt at a time in NumPy."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite.models import LanguageModel, language_model
from lazulite.models.language import Sampler, generation
from models import tiny

IDS = np.random.default_rng(2).integers(0, 256, 320).tolist()

pytestmark = pytest.mark.usefixtures("interpreter")


@pytest.fixture
def load(tmp_path):
    return lambda *args, **changes: language_model(tiny.publish(tmp_path, *args, **changes))


@pytest.fixture
def reads(monkeypatch):
    """The (sequences, tokens) of each forward pass of a generation."""

    def counted(model, cache, ids, room=0):
        shapes.append((len(ids), len(ids[0])))
        return extend(model, cache, ids, room)

    shapes, extend = [], LanguageModel.extend
    monkeypatch.setattr(LanguageModel, "extend", counted)
    return shapes


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("cached", [False, True])
def test_padding_changes_nothing_wherever_it_stands(load, family, cached):
    model, ids = load(family), np.array([IDS[:7], IDS[7:14], IDS[14:21]])
    mask = np.array([[0, 0, 0, 1, 1, 1, 1], [1, 1, 1, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 1]], bool)
    if cached:
        cache = model.new_cache(12, batch_size=3)
        parts = [model(ids[:, s], cache, mask=mask[:, s]) for s in (slice(5), slice(5, None))]
        logits = lz.cat(parts, 1).numpy()
    else:
        logits = model(ids, mask=mask.astype(int)).numpy()
    assert np.isfinite(logits).all()
    for found, row, real in zip(logits, ids, mask, strict=True):
        assert_allclose(found[real], tiny.logits(family, row[real]), atol=2e-4)
    with pytest.raises(TypeError, match="pass a padding mask as mask="):
        model(ids, mask)


@pytest.mark.parametrize("seed", range(4))
def test_a_batch_gives_what_its_prompts_give_alone(load, seed, monkeypatch):
    monkeypatch.setattr(generation, "BATCH_SIZE", 3)
    rng = np.random.default_rng(seed)
    lengths = [*rng.integers(1, 20, 4), [254, 270, 317, 1][seed]]
    prompts = [rng.integers(0, 256, length).tolist() for length in rng.permutation(lengths)]
    whole = [tiny.greedy("llama", ids, min(6, 321 - len(ids))) for ids in prompts]
    stop = [whole[0][0], whole[1][2], whole[3][3]]
    expected = [x[: min((x.index(s) for s in stop if s in x), default=9)] for x in whole]
    assert load("llama").generate(prompts, 6, stop=stop) == expected


def test_a_batch_is_decoded_together_and_draws_as_its_prompts_do(load, reads):
    model, prompts = load("llama"), ["Hello", "a", "Good day"]
    lz.manual_seed(3)
    together = model.generate(prompts, 4, temperature=1, stop=[])
    assert reads == [(1, 5), (1, 1), (1, 8), (3, 1), (3, 1), (3, 1)]
    lz.manual_seed(3)
    assert together == [model.generate(prompt, 4, temperature=1, stop=[]) for prompt in prompts]
    streamed = list(model.chat(["Hi", [{"role": "user", "content": "Yo"}]], 5, stream=True))
    joined = ["".join(piece for i, piece in streamed if i == index) for index in range(2)]
    assert joined == [model.chat("Hi", 5), model.chat("Yo", 5)]


def test_a_batch_on_compiled_kernels(load):
    with lz.core.programs.engine("compiler"):
        found = load("llama").generate([IDS[:3], IDS[3:12]], 4, stop=[])
    assert found == [tiny.greedy("llama", ids, 4) for ids in (IDS[:3], IDS[3:12])]


def test_a_kept_cache_is_read_only_where_the_prompt_differs(load, reads):
    model = load("llama")
    cache = model.new_cache(8)
    first = model.generate(IDS[:20], 5, stop=[], cache=cache)
    for prompt, unread in [(IDS[:20] + first + [1, 2], 3), ([*IDS[:9], 7], 1), (IDS[:9], 1)]:
        reads.clear()
        assert model.generate(prompt, 3, stop=[], cache=cache) == tiny.greedy("llama", prompt, 3)
        assert reads[0] == (1, unread)
    with pytest.raises(ValueError, match="serves a single prompt"):
        model.generate([[1], [2]], cache=cache)


def test_the_published_repetition_penalty_is_applied(load, tmp_path):
    (tmp_path / "generation_config.json").write_text(json.dumps({"repetition_penalty": 5.0}))
    model, ids = load("llama"), IDS[:100]
    for _ in range(8):
        logits = tiny.logits("llama", ids)[-1]
        for token in set(ids):
            logits[token] = logits[token] / 5 if logits[token] > 0 else logits[token] * 5
        ids.append(int(logits.argmax()))
    plain = model.generate(IDS[:100], 8, stop=[], repetition_penalty=1)
    assert model.generate(IDS[:100], 8, stop=[]) == ids[100:] != plain


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (Sampler(repetition_penalty=2), [-4, 1, 1, 2]),
        (Sampler(presence_penalty=1, frequency_penalty=0.25), [-2, 0.5, 0.75, 2]),
        (Sampler(no_repeat_ngram_size=2), [-2, 2, -np.inf, 2]),
        (Sampler(no_repeat_ngram_size=1), [-np.inf] * 3 + [2]),
        (Sampler(suppress_tokens=(3, 99)), [-2, 2, 2, -np.inf]),
    ],
)
def test_penalties(sampler, expected):
    assert sampler.penalised(np.float32([-2, 2, 2, 2]), [0, 1, 2, 1], 1).tolist() == expected


def test_a_head_of_its_own_stays_apart_under_a_tied_config(load, tmp_path):
    model = load("llama", tie_word_embeddings=True)
    model.save(tmp_path / "saved")
    for each in (model, language_model(tmp_path / "saved")):
        assert_allclose(each(IDS[:5]).numpy(), tiny.logits("llama", IDS[:5]), atol=2e-4)


def test_a_saved_folder_holds_all_that_the_model_needs(load, tmp_path):
    model, folder = load("gpt2"), tmp_path / "saved"
    for _ in range(2):
        model.save(folder)
        model = language_model(folder)
    assert model.lm_head.weight is model.transformer.wte.weight
    assert model.chat("Hi", 5) == load("gpt2").chat("Hi", 5)
    (folder / "chat_template.jinja").write_text("another")
    with pytest.raises(FileExistsError, match="another model's chat_template.jinja"):
        model.save(folder)
