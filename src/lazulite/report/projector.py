"""The files that TensorBoard's embedding projector reads."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from PIL import Image

from lazulite.report.images import as_array, pixels, tiled


def write_embedding(
    root: Path, name: str, step: int, mat: Any, labels: Any, images: Any, header: Any
) -> None:
    """Write the vectors, with their labels and images, and add them to the folder's list."""
    vectors = as_array(mat).astype(np.float64)
    if vectors.ndim != 2 or any(x is not None and len(x) != len(vectors) for x in (labels, images)):
        raise ValueError(
            f"add_embedding: needs (points, features), with a label or an image for each point,"
            f" but the shape is {vectors.shape}."
        )
    folder = Path(f"{step:05}", quote(name, safe="").replace(".", "%2E"))
    (root / folder).mkdir(parents=True, exist_ok=True)

    def listed(key: str, file: str) -> str:
        return f"{key}: {json.dumps((folder / file).as_posix())}"

    np.savetxt(root / folder / "tensors.tsv", vectors, "%.9g", "\t")
    title = json.dumps(f"{name}:{step:05}", ensure_ascii=False)
    fields = [f"tensor_name: {title}", listed("tensor_path", "tensors.tsv")]
    if labels is not None:
        rows = labels.tolist() if hasattr(labels, "tolist") else labels
        lines = map(_line, [header, *rows] if header else ([row] for row in rows))
        (root / folder / "metadata.tsv").write_text("".join(lines), "utf-8")
        fields.append(listed("metadata_path", "metadata.tsv"))
    if images is not None:
        cells = pixels(images, "NCHW")
        count, height, width, _ = cells.shape
        sheet = Image.fromarray(tiled(cells, math.ceil(math.sqrt(count))))
        sheet.crop((0, 0, max(sheet.size), max(sheet.size))).save(root / folder / "sprite.png")
        sizes = f"single_image_dim: {width} single_image_dim: {height}"
        fields.append(f"sprite {{ {listed('image_path', 'sprite.png')} {sizes} }}")
    with (root / "projector_config.pbtxt").open("a", encoding="utf-8") as config:
        config.write(f"embeddings {{ {' '.join(fields)} }}\n")


def _line(cells: Sequence[Any]) -> str:
    """A tab or a line break in a label would move all the later labels to other points."""
    return "\t".join(" ".join(str(cell).split()) or repr(cell) for cell in cells) + "\n"
