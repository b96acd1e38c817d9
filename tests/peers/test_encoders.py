"""Text encoders against transformers and sentence-transformers: published ones, and random ones."""

import peft
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import lazulite as lz
from lazulite.nn import functional as F
from models import tiny

TEXTS = ["A fine, moving film!", "", "  The café in 東京 was DREADFUL.\n", "on and " * 140]
BERT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
SIZES = {"distilbert": {"dim": 32, "hidden_dim": 48, "n_layers": 2, "n_heads": 4}}
families = pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "xlm-roberta"])


def test_published_embeddings():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    expected = SentenceTransformer(name).encode(TEXTS)
    assert_allclose(lz.models.text_encoder(name).embed(TEXTS), expected, atol=1e-5)


def test_published_classes():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    expected = transformers.pipeline("text-classification", name)(TEXTS[:3])
    for (best, _), peer in zip(
        lz.models.text_encoder(name).classify(TEXTS[:3]), expected, strict=True
    ):
        assert (best.label, best.probability) == (
            peer["label"],
            pytest.approx(peer["score"], abs=1e-5),
        )


def test_published_hidden_states():
    name = "FacebookAI/roberta-base"
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        TEXTS[:3], padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state
    model = lz.models.text_encoder(name)
    ids, mask = model.tokenize(TEXTS[:3])
    assert ids.tolist() == inputs["input_ids"].tolist()
    assert_allclose(model(ids, mask).numpy(), expected, atol=1e-4)


def random_peer(kind, family, **settings):
    torch.manual_seed(0)
    sizes = SIZES.get(family, BERT) | settings
    peer = kind.from_config(
        transformers.AutoConfig.for_model(family, vocab_size=50, **sizes)
    ).eval()
    for param in peer.parameters():
        torch.nn.init.normal_(param, std=0.3)
    return peer


def inputs(peer):
    mask = torch.arange(9) < torch.tensor([[9], [4], [1]])
    return torch.randint(2, 50, (3, 9)).masked_fill(~mask, peer.config.pad_token_id), mask.long()


@families
def test_logits_and_gradients(tmp_path, family, interpreter):
    peer = random_peer(transformers.AutoModelForSequenceClassification, family, num_labels=3)
    peer.save_pretrained(tmp_path)
    model, (ids, mask) = lz.models.text_encoder(tmp_path), inputs(peer)
    expected = peer(ids, mask, labels=torch.arange(3), output_hidden_states=True)
    states, logits = model(ids.numpy(), mask.numpy()), model.logits(ids.numpy(), mask.numpy())
    assert_allclose(states.numpy(), expected.hidden_states[-1].detach(), atol=1e-5)
    assert_allclose(logits.numpy(), expected.logits.detach(), atol=1e-5)
    expected.loss.backward()
    F.cross_entropy(logits, lz.arange(3)).backward()
    ours = dict(model.named_parameters())
    assert ours.keys() == dict(peer.named_parameters()).keys()
    for name, param in peer.named_parameters():
        assert_allclose(ours[name].grad.numpy(), param.grad, atol=1e-5, err_msg=name)


@families
def test_a_new_head_and_its_adapters_load_in_the_peers(tmp_path, family, interpreter):
    peer = random_peer(transformers.AutoModelForMaskedLM, family)
    peer.save_pretrained(tmp_path)
    model = lz.lora.add(lz.models.text_encoder(tmp_path, num_classes=3))
    ids, mask = inputs(peer)
    data = (ids.numpy(), mask.numpy(), lz.arange(3))
    lz.fit(model, data, F.cross_entropy, lz.optim.Adam(model, lr=0.02), 3, progress=False)
    expected = model.eval()(*data[:2]).numpy()
    model.save(tmp_path / "merged")
    lz.lora.save(model, tmp_path / "adapters")
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    adapted = peft.PeftModel.from_pretrained(load(tmp_path, num_labels=3), tmp_path / "adapters")
    for each in (load(tmp_path / "merged"), adapted):
        assert_allclose(each(ids, mask).logits.detach(), expected, atol=1e-5)


def test_a_folder_that_sentence_transformers_saves(tmp_path, interpreter):
    body = modules.Transformer(str(tiny.publish_bert(tmp_path)), max_seq_length=8)
    pooling = modules.Pooling(tiny.WIDTH, list(modules.Pooling.POOLING_MODES))
    steps = [body, pooling, modules.Dense(6 * tiny.WIDTH, 5), modules.Normalize()]
    peer = SentenceTransformer(modules=steps, prompts={"q": "very "}, default_prompt_name="q")
    peer.save(str(tmp_path / "theirs"))
    texts = ["A good film", "bad films", "a " * 30]
    model = lz.models.text_encoder(tmp_path / "theirs")
    assert_allclose(model.embed(texts), peer.encode(texts), atol=1e-5)
    model.save(tmp_path / "ours")
    assert_allclose(SentenceTransformer(str(tmp_path / "ours")).encode(texts), peer.encode(texts))
