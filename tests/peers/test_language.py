"""Language models against transformers in float32: published ones, and random ones it saves."""

import json

import peft
import pytest
import tokenizers
import torch
import transformers
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite.backends.cpu import jit
from lazulite.nn import functional as F

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT = "The café in 東京 served"
LONG = " ".join(f"On day {i} the ship sailed {i * 37 % 101} miles." for i in range(45))


@pytest.fixture(scope="module", params=["distilbert/distilgpt2", CHAT])
def published(request):
    peer = transformers.AutoModelForCausalLM.from_pretrained(request.param, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(request.param)
    return lz.models.language_model(request.param), peer, tokenizer


def greedy(peer, ids, count):
    prompt = torch.tensor([ids])
    mask = torch.ones_like(prompt)
    out = peer.generate(prompt, attention_mask=mask, max_new_tokens=count, do_sample=False)
    return [token for token in out[0, len(ids) :].tolist() if token != peer.config.eos_token_id]


@pytest.mark.parametrize("text", [SHORT, LONG], ids=["short", "long"])
def test_greedy_output(published, text):
    model, peer, tokenizer = published
    ids = tokenizer.encode(text)
    expected = greedy(peer, ids, 40)
    assert len(expected) >= 10
    assert model.generate(ids, 40, temperature=0) == expected
    assert model.generate(text, 40, temperature=0) == tokenizer.decode(expected)


def test_decoding_seldom_compiles(published):
    tokens = published[0].generate(list(range(100, 120)), 60, stop=[], stream=True)
    counts = [(jit.statistics.compiled, jit.statistics.loaded) for _ in tokens]
    assert len(counts) == 60
    assert len(set(counts[4:])) <= 3


@pytest.mark.parametrize("published", [CHAT], indirect=True)
def test_chat(published):
    model, peer, tokenizer = published
    turns = [("user", "Hello!"), ("assistant", "Hi."), ("user", "What is the capital of France?")]
    messages = [{"role": role, "content": text} for role, text in turns]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert model.chat(messages, 40) == tokenizer.decode(greedy(peer, ids, 40))


LLAMA = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2}
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0}
LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}
LINEAR = {"rope_type": "linear", "rope_theta": 1e3, "factor": 4.0}
SLIDING = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
GPT2 = {"n_embd": 64, "n_head": 4, "n_layer": 2, "n_inner": 96, "activation_function": "gelu"}


def random_peer(family, settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, vocab_size=100, **settings)
    peer = transformers.AutoModelForCausalLM.from_config(config).eval()
    for param in peer.parameters():
        torch.nn.init.normal_(param, std=0.3)
    return peer


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", LLAMA | {"rope_parameters": LLAMA_3, "tie_word_embeddings": True}),
        ("llama", LLAMA | {"rope_parameters": LINEAR, "head_dim": 32}),
        ("llama", LLAMA | {"attention_bias": True, "mlp_bias": True}),
        ("mistral", LLAMA | {"sliding_window": 7}),
        ("mistral", LLAMA | {"sliding_window": None, "head_dim": 8}),
        ("qwen2", LLAMA | {"tie_word_embeddings": True}),
        ("qwen2", LLAMA | SLIDING),
        ("qwen3", LLAMA | {"head_dim": 32}),
        ("qwen3", LLAMA | SLIDING | {"head_dim": 8, "attention_bias": True}),
        ("gpt2", GPT2 | {"tie_word_embeddings": False}),
    ],
)
def test_random_models_from_sharded_files(tmp_path, family, settings, interpreter):
    peer = random_peer(family, settings)
    peer.save_pretrained(tmp_path, max_shard_size="100KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    model, ids = lz.models.language_model(tmp_path), torch.randint(100, (2, 150))

    expected, logits = peer(ids, labels=ids), model(ids.numpy())
    expected.loss.backward()
    F.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten().numpy()).backward()
    assert_allclose(logits.numpy(), expected.logits.detach(), atol=1e-4)
    ours = dict(model.named_parameters())
    for name, param in peer.named_parameters():
        assert_allclose(ours[name].grad.numpy(), param.grad, atol=1e-5, err_msg=name)

    prompts = [ids[0, :20].tolist(), ids[1, :3].tolist()]
    assert model.generate(prompts, 12) == [greedy(peer, prompt, 12) for prompt in prompts]
    model.save(tmp_path / "saved")
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
    assert torch.equal(saved(ids).logits, expected.logits)


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.5},
        {"no_repeat_ngram_size": 1},
        {"suppress_tokens": [*range(3, 60)]},
    ],
)
def test_published_generation_settings(tmp_path, settings, interpreter):
    peer, ids = random_peer("llama", LLAMA), list(range(3, 60))
    peer.generation_config.update(**settings)
    peer.save_pretrained(tmp_path)
    assert lz.models.language_model(tmp_path).generate(ids, 20) == greedy(peer, ids, 20)


@pytest.mark.parametrize(
    ("family", "settings", "options"),
    [
        ("llama", LLAMA, {"target_modules": "all-linear", "use_rslora": True}),
        (
            "qwen3",
            LLAMA,
            {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {"1.self_attn.q_proj": 3}},
        ),
        ("llama", LLAMA, {"modules_to_save": ["lm_head"]}),
        ("llama", LLAMA | {"attention_bias": True}, {"bias": "lora_only"}),
        ("gpt2", GPT2, {"fan_in_fan_out": True}),
    ],
)
def test_adapters_pass_both_ways(tmp_path, family, settings, options, interpreter):
    random_peer(family, settings).save_pretrained(tmp_path)
    config = peft.LoraConfig(r=4, lora_alpha=6, **options)
    peer, ids = peft.get_peft_model(random_peer(family, settings), config), torch.arange(30)[None]
    for param in peer.parameters():
        if param.requires_grad:
            torch.nn.init.normal_(param, std=0.2)
    peer.save_pretrained(tmp_path / "theirs")
    expected = peer.eval()(ids).logits.detach()

    model = lz.lora.load(lz.models.language_model(tmp_path), tmp_path / "theirs")
    assert_allclose(model(ids.numpy()).numpy(), expected, atol=1e-4)
    lz.lora.save(model, tmp_path / "ours")
    model.save(tmp_path / "merged")
    back = peft.PeftModel.from_pretrained(random_peer(family, settings), tmp_path / "ours")
    for each in (back, transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged")):
        assert_allclose(each(ids).logits.detach(), expected, atol=1e-4)


@pytest.mark.parametrize("family", ["llama", "mistral"])
@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config": {}},
        {"tokenizer_config": {"legacy": True}},
        {"tokenizer_config": {"legacy": False, "add_prefix_space": False, "add_bos_token": False}},
        {"tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast"}},
        {
            "tokenizer_config": {
                "added_tokens_decoder": {"267": {"content": "<t>", "special": True}}
            }
        },
        {"tokenizer_config": {"extra_special_tokens": {"turn_token": "<t>"}}},
        {"tokenizer_config": {}, "added_tokens": {"<t>": 267}},
        {
            "tokenizer_config": {"bos_token": "</s>"},
            "special_tokens_map": {"bos_token": "<s>", "additional_special_tokens": ["<t>"]},
        },
    ],
)
def test_a_tokenizer_like_that_of_llama_2(tmp_path, family, files):
    random_peer(family, LLAMA).save_pretrained(tmp_path)
    words = ["<unk>", "<s>", "</s>", *(f"<0x{i:02X}>" for i in range(256))]
    words += ["▁", "a", "b", "▁a", "▁b", "ab", "▁ab", "▁▁"]
    merges = [("▁", "a"), ("▁a", "b"), ("▁", "b"), ("a", "b"), ("▁", "▁")]
    pieces = tokenizers.models.BPE({w: i for i, w in enumerate(words)}, merges, byte_fallback=True)
    codec, steps, back = tokenizers.Tokenizer(pieces), tokenizers.normalizers, tokenizers.decoders
    codec.normalizer = steps.Sequence([steps.Prepend("▁"), steps.Replace(" ", "▁")])
    undo = [back.Replace("▁", " "), back.ByteFallback(), back.Fuse(), back.Strip(" ", 1)]
    codec.decoder = back.Sequence(undo)
    codec.add_special_tokens(words[:3])
    start = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    codec.post_processor = start
    codec.save(str(tmp_path / "tokenizer.json"))
    template = "{{ bos_token }}{{ messages[0].content }}{{ turn_token }}{{ eos_token }}b"
    common = {"tokenizer_class": "LlamaTokenizer", "chat_template": template}
    for name, values in files.items():
        values = common | values if name == "tokenizer_config" else values
        (tmp_path / f"{name}.json").write_text(json.dumps(values))

    model = lz.models.language_model(tmp_path)
    peer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for text in ("ab a", " a  b", "<s>ab</s>a<t>b <t> a", "é\n🦊", ""):
        ids = peer.encode(text)
        assert model.tokenizer.encode(text) == ids
        assert model.tokenizer.decode(ids) == peer.decode(ids, skip_special_tokens=True)
    messages = [{"role": "user", "content": "ab"}]
    assert model.chat_prompt(messages) == peer.apply_chat_template(messages)["input_ids"]
