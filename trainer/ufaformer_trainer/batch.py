"""Examples to tensors. A target that the labels do not give is NaN, and the loss passes over it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ufaformer.resize import to_pixels
from ufaformer.runner import pad
from ufaformer.text import Caption, CaptionReader
from ufaformer_schemas import FACE_KINDS, KINDS, TEXT_KINDS, Box, Kind, Label
from ufaformer_trainer.augment import Augmentation
from ufaformer_trainer.example import Example

UNKNOWN = math.nan
BLANK = Image.new("RGB", (8, 8), "grey")
_PRISTINE = Label(manipulated=False)


class Batch(NamedTuple):
    """I distinct images and T distinct captions, joined as P pairs."""

    pixels: Tensor  # uint8 [I, 3, S, S]
    boxes_cxcywh: list[Tensor | None]  # for each image [faces, 4], or None where unknown
    twins: Tensor  # [F, 2]: for each image that was forged here, its original's index and its own
    ids: Tensor  # [T, L]
    mask: Tensor  # [T, L]
    image_index: Tensor  # [P]
    text_index: Tensor  # [P]
    manipulated: Tensor  # [P]
    kinds: Tensor  # [P, 4]
    tokens: Tensor  # [P, L]


@dataclass(frozen=True)
class _Shot:
    """An image of the batch, with what is known about it."""

    index: int
    pixels: Tensor
    boxes_cxcywh: list[Box] | None
    kinds: list[float]  # FACE_KINDS


@dataclass(frozen=True)
class _Pair:
    shot: _Shot
    ids: tuple[int, ...]
    manipulated: float
    kinds: list[float]
    tokens: list[float]


@dataclass(frozen=True)
class Collator:
    reader: CaptionReader
    image_size: int

    def __call__(self, draws: Sequence[tuple[list[Example], Augmentation]], rng: np.random.Generator) -> Batch:
        shots: dict[int, _Shot] = {}
        pairs, imageless, twins = [], [], []
        for examples, augmentation in draws:
            for example in examples:
                if example.image is None:
                    imageless.append(example)
                    continue
                if id(example.image) not in shots:
                    shots[id(example.image)] = self._shot(len(shots), example.image, example.label, augmentation)
                    if example.original:
                        twins.append((shots[id(example.original)].index, len(shots) - 1))
                pairs.append(self._pair(shots[id(example.image)], example, rng))
        # A caption with no image borrows one, so that it is learnt beside real photos, at no cost in encoding.
        lenders = [shot for shot in shots.values() if not any(map(math.isnan, shot.kinds))]
        if imageless and not lenders:
            shots[id(BLANK)] = self._shot(len(shots), BLANK, _PRISTINE, Augmentation(False, ()))
            lenders = [shots[id(BLANK)]]
        pairs += [self._pair(lenders[rng.integers(len(lenders))], example, rng) for example in imageless]
        return _stack(list(shots.values()), twins, pairs)

    def _shot(self, index: int, image: Image.Image, label: Label, augmentation: Augmentation) -> _Shot:
        boxes = None if label.boxes is None else [augmentation.box_cxcywh(box, image.size) for box in label.boxes]
        return _Shot(index, to_pixels(augmentation.image(image), self.image_size), boxes, _kinds(label, FACE_KINDS))

    def _pair(self, shot: _Shot, example: Example, rng: np.random.Generator) -> _Pair:
        label, caption = example.label, self.reader.read(example.text, example.language)
        manipulated = UNKNOWN if label.verdict is None else float(label.verdict)
        swap, attribute = _kinds(label, TEXT_KINDS) if caption.read else (UNKNOWN, UNKNOWN)
        words = label.words
        if example.image is None:
            # Only an edit inside the caption can be seen without its own image.
            words, swap = (None if swap == 1 else words), UNKNOWN
            manipulated = 1.0 if any(shot.kinds) else manipulated if math.isnan(attribute) else attribute
        ids, tokens = _window(caption, words, rng)
        return _Pair(shot, ids, manipulated, [*shot.kinds, swap, attribute], tokens)


def _kinds(label: Label, kinds: Sequence[Kind]) -> list[float]:
    return [UNKNOWN if label.kinds is None else float(kind in label.kinds) for kind in kinds]


def _window(
    caption: Caption, words: frozenset[int] | None, rng: np.random.Generator
) -> tuple[tuple[int, ...], list[float]]:
    """One window of the caption, holding an edited word if any does, and a target for each of its tokens."""
    windows = [
        (
            window.ids,
            [UNKNOWN if words is None or at < 0 else float(caption.spans[at].index in words) for at in window.words],
        )
        for window in caption.windows
    ]
    windows = [window for window in windows if 1.0 in window[1]] or windows
    return windows[rng.integers(len(windows))]


def _stack(shots: Sequence[_Shot], twins: Sequence[tuple[int, int]], pairs: Sequence[_Pair]) -> Batch:
    windows = {ids: place for place, ids in enumerate(dict.fromkeys(pair.ids for pair in pairs))}
    ids, mask = pad(list(windows))
    return Batch(
        pixels=torch.stack([shot.pixels for shot in shots]),
        boxes_cxcywh=[None if s.boxes_cxcywh is None else torch.tensor(s.boxes_cxcywh).reshape(-1, 4) for s in shots],
        twins=torch.tensor(twins, dtype=torch.long).reshape(-1, 2),
        ids=ids,
        mask=mask,
        image_index=torch.tensor([pair.shot.index for pair in pairs]),
        text_index=torch.tensor([windows[pair.ids] for pair in pairs]),
        manipulated=torch.tensor([pair.manipulated for pair in pairs]),
        kinds=torch.tensor([pair.kinds for pair in pairs]),
        tokens=torch.tensor([pair.tokens + [UNKNOWN] * (ids.shape[1] - len(pair.tokens)) for pair in pairs]),
    )


HEADS = (*KINDS, "faces", "words")


def positives(batch: Batch) -> list[bool]:
    """Whether the batch holds a positive label for each of HEADS, and last for the binary head."""
    faces = any(boxes is not None and len(boxes) > 0 for boxes in batch.boxes_cxcywh)
    return [
        *(batch.kinds == 1).any(0).tolist(),
        faces,
        bool((batch.tokens == 1).any()),
        bool((batch.manipulated == 1).any()),
    ]
