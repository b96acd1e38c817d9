"""Tiny random language models as folders, and the same models in NumPy, in float64."""

import json
import math
from functools import cache

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

END, VOCABULARY, WIDTH, HEADS = 256, 258, 32, 4
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant: {% endif %}"
)
SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,  # so that one pair is kept, one blended, two slowed
}
COMMON = {"vocab_size": VOCABULARY, "bos_token_id": 257, "eos_token_id": END}
CONFIGS = {
    "llama": {
        "hidden_size": WIDTH,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": HEADS,
        "num_key_value_heads": 2,
        "max_position_embeddings": 320,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10_000,
        "rope_scaling": SCALING,
        "tie_word_embeddings": False,
    },
    "gpt2": {"n_embd": WIDTH, "n_head": HEADS, "n_layer": 2, "n_positions": 40},
}


def _llama_shapes():
    yield from [("model.embed_tokens.weight", (VOCABULARY, WIDTH)), ("model.norm.weight", WIDTH)]
    yield "lm_head.weight", (VOCABULARY, WIDTH)
    square, narrow = (WIDTH, WIDTH), (WIDTH // 2, WIDTH)
    parts = {"input_layernorm": WIDTH, "post_attention_layernorm": WIDTH}
    parts |= {f"self_attn.{x}_proj": square if x in "qo" else narrow for x in "qkvo"}
    parts |= {"mlp.gate_proj": (48, WIDTH), "mlp.up_proj": (48, WIDTH)}
    parts |= {"mlp.down_proj": (WIDTH, 48)}
    yield from ((f"model.layers.{i}.{k}.weight", v) for i in range(2) for k, v in parts.items())


def _gpt2_shapes():
    yield from [("wte.weight", (VOCABULARY, WIDTH)), ("wpe.weight", (40, WIDTH))]
    parts = {"ln_1": (WIDTH,), "ln_2": (WIDTH,), "attn.c_attn": (WIDTH, 3 * WIDTH)}
    parts |= {"attn.c_proj": (WIDTH, WIDTH), "mlp.c_fc": (WIDTH, 4 * WIDTH)}
    parts |= {"mlp.c_proj": (4 * WIDTH, WIDTH)}
    layers = {f"h.{i}.{k}": v for i in range(2) for k, v in parts.items()} | {"ln_f": (WIDTH,)}
    for name, shape in layers.items():
        yield from [(f"{name}.weight", shape), (f"{name}.bias", shape[-1])]
    yield "h.0.attn.bias", (1, 1, 40, 40)  # the causal mask, which old files hold


@cache
def weights(family):
    """Llama's are bfloat16 and untied. GPT-2's are float32 and tied, and lack their prefix."""
    rng = np.random.default_rng(0)
    shapes, dtype = (
        (_llama_shapes(), ml_dtypes.bfloat16) if family == "llama" else (_gpt2_shapes(), np.float32)
    )
    return {name: rng.normal(0, 0.4, shape).astype(dtype) for name, shape in shapes}


def publish(folder, family, arrays=None, template=TEMPLATE, **changes):
    """Write a model with a token for each byte, `</s>` and `<s>`."""
    config = {"model_type": family} | COMMON | CONFIGS[family] | changes
    (folder / "config.json").write_text(json.dumps(config))
    save_file(arrays or weights(family), folder / "model.safetensors")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["</s>", "<s>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": template, "eos_token": {"content": "</s>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def logits(family, ids, arrays=None):
    wide = {name: array.astype(np.float64) for name, array in (arrays or weights(family)).items()}
    return {"llama": _llama, "gpt2": _gpt2}[family](wide, ids)


def greedy(family, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(logits(family, ids)[-1].argmax()))
    return ids[len(prompt) :]


def _attention(q, k, v):
    """On (length, heads, size)."""
    k, v = (x.repeat(HEADS // x.shape[1], axis=1) for x in (k, v))
    scores = q.transpose(1, 0, 2) @ k.transpose(1, 2, 0) / np.sqrt(q.shape[-1])
    shares = np.tril(np.exp(scores))
    shares /= shares.sum(-1, keepdims=True)
    return (shares @ v.transpose(1, 0, 2)).transpose(1, 0, 2).reshape(len(q), WIDTH)


def _llama(w, ids):
    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[f"{name}.weight"]

    def dense(x, name):
        return x @ w[f"{name}.weight"].T

    def rotated(x):
        blend = (128 * 0.1 / (2 * np.pi) - 1) / 3
        frequencies = np.array([1, 0.1 * (blend + (1 - blend) / 8), 0.01 / 8, 0.001 / 8])
        z = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * frequencies * positions[:, None, None])
        return np.concatenate([z.real, z.imag], -1)

    x, positions = w["model.embed_tokens.weight"][ids], np.arange(len(ids))
    for layer in ("model.layers.0", "model.layers.1"):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (dense(h, f"{layer}.self_attn.{n}_proj").reshape(len(x), -1, 8) for n in "qkv")
        x = x + dense(_attention(rotated(q), rotated(k), v), f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = dense(h, f"{layer}.mlp.gate_proj"), dense(h, f"{layer}.mlp.up_proj")
        x = x + dense(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    return dense(norm(x, "model.norm"), "lm_head")


def _gpt2(w, ids):
    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def dense(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][ids] + w["wpe.weight"][: len(ids)]
    for layer in ("h.0", "h.1"):
        joined = dense(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        q, k, v = joined.reshape(len(x), 3, HEADS, -1).swapaxes(0, 1)
        x = x + dense(_attention(q, k, v), f"{layer}.attn.c_proj")
        h = dense(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        x = x + dense(h, f"{layer}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "a", "very", "##s"]


@cache
def bert_weights():
    parts = {f"attention.self.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")}
    parts |= {"attention.output.dense": (WIDTH, WIDTH), "intermediate.dense": (48, WIDTH)}
    parts |= {"output.dense": (WIDTH, 48)}
    parts |= dict.fromkeys(("attention.output.LayerNorm", "output.LayerNorm"), (WIDTH,))
    layers = {f"encoder.layer.0.{name}": shape for name, shape in parts.items()}
    layers |= {"embeddings.LayerNorm": (WIDTH,), "pooler.dense": (WIDTH, WIDTH)}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    for table, rows in {"word": len(WORDS), "position": 24, "token_type": 2}.items():
        shapes[f"embeddings.{table}_embeddings.weight"] = (rows, WIDTH)
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}


def publish_bert(folder, pooling=None):
    """Write a BERT that has only vocab.txt, as a sentence-transformers folder if it pools."""
    folder.mkdir(exist_ok=True)
    config = {"model_type": "bert", "vocab_size": len(WORDS), "hidden_size": WIDTH}
    config |= {"num_hidden_layers": 1, "num_attention_heads": HEADS, "intermediate_size": 48}
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 24}))
    save_file(bert_weights(), folder / "model.safetensors")
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    if pooling:
        steps = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
        modules = [
            {"type": f"sentence_transformers.models.{k}", "path": v} for k, v in steps.items()
        ]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "1_Pooling").mkdir(exist_ok=True)
        (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return folder


def bert_states(ids):
    w = {name: array.astype(np.float64) for name, array in bert_weights().items()}

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]

    def dense(x, name):
        return x @ w[f"{layer}.{name}.weight"].T + w[f"{layer}.{name}.bias"]

    rows = {"word": ids, "position": range(len(ids)), "token_type": 0}
    x = norm(sum(w[f"embeddings.{k}_embeddings.weight"][v] for k, v in rows.items()), "embeddings")
    layer, names = "encoder.layer.0", ("query", "key", "value")
    q, k, v = (dense(x, f"attention.self.{name}").reshape(len(x), HEADS, -1) for name in names)
    shares = np.exp(np.einsum("qhe,khe->hqk", q, k) / np.sqrt(q.shape[-1]))
    mixed = np.einsum("hqk,khe->qhe", shares / shares.sum(-1, keepdims=True), v).reshape(x.shape)
    x = norm(x + dense(mixed, "attention.output.dense"), f"{layer}.attention.output")
    h = dense(x, "intermediate.dense")
    h = h / 2 * (1 + np.vectorize(math.erf)(h / np.sqrt(2)))
    return norm(x + dense(h, "output.dense"), f"{layer}.output")
