"""The groups of posts that figures are broken down by."""

import json
from bisect import bisect_right
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ufaformer_schemas import KINDS, Label, Report

TYPE, FACE_SIZE, IMAGES = "type", "face_size", "images"
MAX_VALUES = 20
MAX_VALUE_CHARS = 80

_FACE_SIZES = ((32, 64, 128), ("under 32 px", "32 to 63 px", "64 to 127 px", "128 px or more"))
_IMAGE_COUNTS = ((2, 3, 5), ("1", "2", "3 or 4", "5 or more"))


def slices_of(label: Label, report: Report) -> Iterator[tuple[str, str]]:
    """Each dimension that a post falls in, with its value there."""
    if label.kinds:
        yield TYPE, "&".join(kind for kind in KINDS if kind in label.kinds)
    if label.boxes:
        yield FACE_SIZE, _band(label.boxes[0][2] - label.boxes[0][0], *_FACE_SIZES)
    yield IMAGES, _band(len(report.images), *_IMAGE_COUNTS)
    for name, value in report.fields.items():
        yield f"fields.{name}", (value if isinstance(value, str) else json.dumps(value))[:MAX_VALUE_CHARS]


def _band(size: float, edges: tuple[int, ...], names: tuple[str, ...]) -> str:
    return names[bisect_right(edges, size)]


def shown(values: dict[str, NDArray[np.int64]]) -> dict[str, NDArray[np.int64]]:
    """The commonest values in reading order, and the rest pooled: a field may differ for every post."""
    ranked = sorted(values, key=lambda value: -len(values[value]))
    bands = {name: rank for _, names in (_FACE_SIZES, _IMAGE_COUNTS) for rank, name in enumerate(names)}
    kept = {value: values[value] for value in sorted(ranked[:MAX_VALUES], key=lambda v: (bands.get(v, len(bands)), v))}
    if rest := ranked[MAX_VALUES:]:
        kept[f"({len(rest):,} other values)"] = np.concatenate([values[value] for value in rest])
    return kept
