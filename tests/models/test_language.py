"""Language models: loading, logits, the cache and generation, against NumPy."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite.backends.cpu import jit
from lazulite.core import programs
from lazulite.models import language_model
from lazulite.models.language.sampling import Sampler
from lazulite.nn import functional as F
from models import tiny

IDS = np.random.default_rng(1).integers(0, 256, 320).tolist()
families = pytest.mark.parametrize("family", ["llama", "gpt2"])


@pytest.fixture
def load(tmp_path):
    return lambda *args, **changes: language_model(tiny.publish(tmp_path, *args, **changes))


def assert_close(logits, expected):
    assert_allclose(logits.numpy(), expected, atol=2e-4)


@families
def test_logits_match_numpy(load, family, interpreter):
    model, batch = load(family), [IDS[:9], IDS[9:18]]
    assert_close(model(np.array(batch)), [tiny.logits(family, ids) for ids in batch])
    assert_close(model(IDS[:9]), tiny.logits(family, IDS[:9]))


@families
def test_one_query_sees_all_five_keys_in_a_cache(load, family, interpreter):
    model, batch = load(family), np.array([IDS[:5], IDS[5:10]])
    cache = model.new_cache(8, batch_size=2)
    model(batch[:, :4], cache)
    assert_close(model(batch[:, 4:], cache), [tiny.logits(family, ids)[4:] for ids in batch])
    with pytest.raises(ValueError, match="holds 5 of 8 tokens"):
        model(batch[:, :4], cache)
    assert cache.length == 5


@families
def test_greedy_decoding_matches_numpy_and_seldom_compiles(load, family):
    tokens = load(family).generate(IDS[:5], 30, stop=[], stream=True)
    found, counts = zip(*((token, jit.statistics.compiled) for token in tokens), strict=True)
    assert list(found) == tiny.greedy(family, IDS[:5], 30)
    assert len(set(counts[2:])) <= 3  # when the length first changes, and at the context's end


@pytest.mark.cpu
def test_weights_stay_narrow_and_the_cache_stays_in_place(load):
    def buffers(tensors):
        return [x._current().buffer for x in tensors]

    model = load("llama")
    cache = model.new_cache(256)
    with programs.engine("compiler"):
        model.next_logits(IDS[:5], cache).numpy()
        places = [buffer.address for buffer in buffers(cache.keys + cache.values)]
        assert_close(model.next_logits(IDS[5:6], cache), tiny.logits("llama", IDS[:6])[-1])
    assert [buffer.address for buffer in buffers(cache.keys + cache.values)] == places
    matrices = [p for p in model.parameters() if p.ndim == 2]
    assert {p.dtype for p in matrices} == {lz.float32}
    assert {buffer.descriptor.stored.dtype for buffer in buffers(matrices)} == {lz.bfloat16}


def test_a_prompt_of_several_chunks(load):
    assert load("llama").generate(IDS[:270], 4, stop=[]) == tiny.greedy("llama", IDS[:270], 4)


@pytest.mark.parametrize(("family", "length"), [("llama", 254), ("llama", 318), ("gpt2", 37)])
def test_decoding_as_the_cache_grows_and_up_to_the_context(load, family, length, interpreter):
    model = load(family)
    expected = tiny.greedy(family, IDS[:length], min(5, model.context_length - length + 1))
    assert model.generate(IDS[:length], 5, stop=[]) == expected


@families
def test_training_saving_and_loading_again(load, family, tmp_path, interpreter):
    model, ids = load(family), lz.tensor(IDS[:12])
    opt = lz.optim.Adam(model.train(), lr=0.02)
    for _ in range(25):
        opt.zero_grad()
        F.cross_entropy(model(ids[:-1]), ids[1:]).backward()
        opt.step()
    assert all(p.grad.abs().sum().item() > 0 for p in model.parameters())
    tokens = model.generate(IDS[:3], 9, stream=True)
    assert next(tokens) == IDS[3]
    assert all(m.training for m in model.modules()) and lz.is_grad_enabled()
    lz.save(model, tmp_path / "model.safetensors")
    assert language_model(tmp_path).generate(IDS[:3], 9) == IDS[3:12]


def test_tied_weights_and_newer_rope_settings(load, interpreter):
    arrays = dict(tiny.weights("llama"))
    arrays["lm_head.weight"] = arrays["model.embed_tokens.weight"]
    expected = tiny.logits("llama", IDS[:9], arrays)
    rope = {"rope_scaling": None, "rope_theta": None, "rope_parameters": tiny.SCALING}
    for left_out in ("lm_head.weight", "model.embed_tokens.weight", None):
        kept = {name: array.copy() for name, array in arrays.items() if name != left_out}
        model = load("llama", kept, tie_word_embeddings=True, **rope)
        assert model.lm_head.weight is model.model.embed_tokens.weight
        assert_close(model(IDS[:9]), expected)


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("llama", {"model_type": "bert"}, 'model_type is "bert"'),
        ("llama", {"model_type": None}, "model_type is missing"),
        ("llama", {"rope_scaling": {"type": "yarn"}}, 'rope_scaling.* type is "yarn"'),
        ("llama", {"hidden_act": "relu"}, "hidden_act"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"num_key_value_heads": 3}, "divisors of 4"),
        ("llama", {"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ("llama", {"hidden_size": "32"}, "hidden_size"),
        ("llama", {"intermediate_size": 2**30}, r"down_proj.weight: shape \(32, 48\)"),
        ("llama", {"num_hidden_layers": 3}, "layers.2.* missing"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"activation_function": "relu"}, "activation_function"),
    ],
)
def test_an_unsupported_configuration_is_refused_by_name(load, family, changes, cause):
    with pytest.raises(ValueError, match=cause):
        load(family, **changes)


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        (IDS[:41], {}, "41 tokens are past the model's context length, which is 40"),
        ("a" * 41, {}, "41 tokens are past"),
        pytest.param("a" * 10**7, {}, "10,000,000 characters are past", id="huge"),
        ([], {}, "empty"),
        ([258], {}, "258 in the prompt is not a token id"),
        ([1.5], {}, "not a token id"),
        ([[[1, 2]]], {}, "not a token id"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens"),
        ([1], {"temperature": float("nan")}, "temperature"),
        ([1], {"top_k": -1}, "top_k"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"min_p": 2}, "min_p"),
        ([1], {"repetition_penalty": 0}, "repetition_penalty"),
        ([1], {"stop": ["."]}, "stop holds ids"),
        ("a", {"stop": [""]}, "empty text"),
    ],
)
def test_bad_arguments_are_refused_before_a_stream_starts(load, prompt, options, cause):
    with pytest.raises(ValueError, match=cause):
        load("gpt2").generate(prompt, stream=True, **options)


def test_stop_tokens(load, interpreter):
    tokens = tiny.greedy("llama", IDS[:5], 6)
    model = load("llama", eos_token_id=[tiny.END, tokens[2]])
    assert model.generate(IDS[:5], 6) == tokens[:2]
    assert model.generate(IDS[:5], 6, stop=[]) == tokens
    assert model.generate(np.array(IDS[:5]), 6, stop=tokens[4]) == tokens[:4]
    assert model.generate(IDS[:5], 0) == []


def test_sampling_follows_the_published_settings_and_the_seed(load, tmp_path, interpreter):
    (tmp_path / "generation_config.json").write_text(json.dumps({"do_sample": True, "top_p": 0.9}))
    model = load("llama")
    assert model.sampler == Sampler(1.0, 50, 0.9)

    def drawn(seed, **options):
        lz.manual_seed(seed)
        return model.generate(IDS[:5], 6, stop=[], **options)

    assert drawn(1) == drawn(1) != drawn(2)
    assert drawn(1, temperature=0) == drawn(1, top_k=1) == tiny.greedy("llama", IDS[:5], 6)


@pytest.mark.parametrize(
    ("sampler", "weights"),
    [
        (Sampler(1.0), [1, 4, 2, 3]),
        (Sampler(0.5), [1, 16, 4, 9]),
        (Sampler(1e-320), [0, 1, 0, 0]),
        (Sampler(1.0, top_k=2), [0, 4, 0, 3]),
        (Sampler(1.0, top_k=99), [1, 4, 2, 3]),
        (Sampler(1.0, top_p=0.75), [0, 4, 2, 3]),
        (Sampler(1.0, top_k=3, top_p=0.75), [0, 4, 0, 3]),
        (Sampler(1.0, min_p=0.6), [0, 4, 0, 3]),
        (Sampler(0.5, min_p=0.2), [0, 16, 4, 9]),
        (Sampler().changed(top_k=2), [0, 4, 0, 3]),
    ],
)
def test_tokens_are_drawn_in_proportion(sampler, weights):
    logits = np.log(np.float32([1, 4, 2, 3]))
    drawn = [sampler.choose(logits, chance) for chance in np.arange(300) / 300]
    assert_allclose(np.bincount(drawn, minlength=4) / 300, weights / np.sum(weights), atol=0.005)
    with pytest.raises(ValueError, match="a logit of nan"):
        sampler.choose(np.float32([0, np.nan]), 0.5)


def test_a_bad_id_leaves_the_cache_as_it_was(load):
    model = load("llama")
    cache = model.new_cache()
    model.next_logits(IDS[:5], cache)
    with pytest.raises(ValueError, match="next_logits: 1000000 in ids"):
        model.next_logits([1, 10**6], cache)
    assert_close(model.next_logits(IDS[5:6], cache), tiny.logits("llama", IDS[:6])[-1])


def test_attention_reads_only_the_filled_part_of_a_cache(load):
    model = load("llama")
    cache = model.new_cache(32)
    for values in cache.values:
        values.fill_(lz.nan)
    model.next_logits(IDS[:5], cache)
    assert_close(model.next_logits(IDS[5:6], cache), tiny.logits("llama", IDS[:6])[-1])
