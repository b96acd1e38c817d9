"""Tune a chat model on a file of conversations with LoRA, and save its adapters.

Each line of the file is {"messages": [{"role": "user", "content": "..."}, ...]}. The model learns
to write the assistant's messages. Afterwards: lazulite chat --model MODEL --adapter OUT
"""

import argparse
import json
from pathlib import Path

import lazulite as lz
from lazulite.nn import functional as F


def read_conversations(path, model, max_length):
    """The ids and the labels of each conversation."""
    samples = []
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                ids, labels = model.tokenizer.labelled(json.loads(line)["messages"])
            except (ValueError, KeyError, TypeError) as error:
                raise SystemExit(f"{path}, line {number}: not a conversation: {error}") from None
            if max(labels[:max_length], default=-1) < 0:
                raise SystemExit(f"{path}, line {number}: no reply within {max_length} tokens.")
            samples.append((ids[:max_length], labels[:max_length]))
    return samples


def padded(samples):
    """Padding at the end needs no mask, since no token sees later ones. Its label is ignored."""
    longest = max(len(ids) for ids, _ in samples)
    ids = [row + [0] * (longest - len(row)) for row, _ in samples]
    labels = [row + [-100] * (longest - len(row)) for _, row in samples]
    return lz.tensor(ids), lz.tensor(labels)


def loss(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversations", type=Path, help="a file of JSON lines")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--out", type=Path, default=Path("runs/adapters"))
    parser.add_argument("--merged", type=Path, help="a folder for the whole tuned model, too")
    parser.add_argument("--quantize", choices=["int8", "int4"], help="the frozen weights")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--max-length", type=int, default=512, help="longer ones are cut")
    args = parser.parse_args()

    lz.manual_seed(0)
    model = lz.lora.add(lz.models.language_model(args.model, quantize=args.quantize), args.rank)
    samples = read_conversations(
        args.conversations, model, min(args.max_length, model.context_length)
    )
    batches = lz.data.DataLoader(samples, args.batch_size, shuffle=True, collate_fn=padded)
    optimizer = lz.optim.AdamW(model, lr=args.lr)
    lz.fit(model, batches, loss, optimizer, args.epochs, clip_grad_norm=1.0)

    lz.lora.save(model, args.out)
    if args.merged:
        model.save(args.merged)


if __name__ == "__main__":
    main()
