"""Scores image and caption pairs on an engine, computing each distinct picture and each distinct window once."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from ufaformer.engines import Engine
from ufaformer.evidence import Evidence
from ufaformer.images import Picture
from ufaformer.text import Caption, Window

Pair = tuple[Picture, Caption]
_Row = tuple[str, tuple[int, ...]]  # a picture's hash and a window's token ids
T = TypeVar("T")

FEATURE_CACHE_BYTES = 256 * 2**20


class _Answer(NamedTuple):
    """The network's outputs for one picture with one window of a caption."""

    manipulated: float
    kinds: list[float]
    boxes_cxcywh: list[list[float]]
    faces: list[float]
    tokens: list[float]


class Runner:
    """Not thread safe: one thread owns the model."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.batch_size = engine.batch_size
        self._features: OrderedDict[str, Tensor] = OrderedDict()  # by the picture's hash, least recently used first

    @torch.inference_mode()
    def score(self, pairs: Sequence[Pair]) -> list[Evidence]:
        while True:
            try:
                return self._score(pairs)
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
            # Outside the handler, whose traceback still holds the failed batch's tensors.
            self.batch_size //= 2
            self.forget()

    def forget(self) -> None:
        self._features.clear()

    def _score(self, pairs: Sequence[Pair]) -> list[Evidence]:
        # Captions of like length share a batch, and so waste little on padding.
        by_length = sorted(pairs, key=lambda pair: len(pair[1].windows[0].ids))
        # Every batch is queued on the device before the first result is read back.
        queued = [launched for batch in _chunks(by_length, self.batch_size) for launched in self._launch(batch)]
        answers: dict[_Row, _Answer] = {}
        for rows, outputs in queued:
            answers.update(zip(rows, map(_Answer, *(output.tolist() for output in outputs)), strict=True))
        return [
            _evidence(picture, caption, [answers[picture.sha256, window.ids] for window in caption.windows])
            for picture, caption in pairs
        ]

    def _launch(self, pairs: Sequence[Pair]) -> Iterator[tuple[list[_Row], Sequence[Tensor]]]:
        features = self._encode([picture for picture, _ in pairs])
        distinct = {(picture.sha256, window.ids) for picture, caption in pairs for window in caption.windows}
        for rows in _chunks(sorted(distinct, key=lambda row: (len(row[1]), row[1], row[0])), self.batch_size):
            windows = {ids: place for place, ids in enumerate(dict.fromkeys(ids for _, ids in rows))}
            images = torch.stack([features[sha256] for sha256, _ in rows])
            yield rows, self.engine.decode(images, *pad(list(windows)), torch.tensor([windows[ids] for _, ids in rows]))

    def _encode(self, pictures: Sequence[Picture]) -> dict[str, Tensor]:
        cache = self._features
        if new := {picture.sha256: picture.pixels for picture in pictures if picture.sha256 not in cache}:
            # Copies, so that an entry does not keep its whole batch alive.
            cache.update(zip(new, map(torch.clone, self.engine.encode(list(new.values()))), strict=True))
        features = {picture.sha256: cache[picture.sha256] for picture in pictures}
        for sha256 in features:
            cache.move_to_end(sha256)
        while len(cache) * next(iter(features.values())).nbytes > FEATURE_CACHE_BYTES:
            cache.popitem(last=False)
        return features


def pad(windows: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """Token ids [B, L], padded to the longest, and a mask that is true on the real ones."""
    lengths = [len(ids) for ids in windows]
    longest = max(lengths)
    padded = torch.tensor([[*ids, *[0] * (longest - len(ids))] for ids in windows])
    return padded, torch.arange(longest) < torch.tensor(lengths)[:, None]


def _evidence(picture: Picture, caption: Caption, answers: Sequence[_Answer]) -> Evidence:
    """A caption read in several windows is as suspect as its worst one."""
    worst = max(answers, key=lambda answer: answer.manipulated)
    return Evidence.model_validate(
        {
            "width": picture.width,
            "height": picture.height,
            "sha256": picture.sha256,
            "animated": picture.animated,
            "manipulated": worst.manipulated,
            "kinds": [max(column) for column in zip(*(answer.kinds for answer in answers), strict=True)],
            "faces": [(*box, logit) for box, logit in zip(worst.boxes_cxcywh, worst.faces, strict=True)],
            "words": _word_logits(caption.windows, answers, len(caption.spans)),
        }
    )


def _word_logits(windows: Sequence[Window], answers: Sequence[_Answer], count: int) -> list[float]:
    pieces: list[list[float]] = [[] for _ in range(count)]
    for window, answer in zip(windows, answers, strict=True):
        for word, logit in zip(window.words, answer.tokens, strict=False):
            if word >= 0:
                pieces[word].append(logit)
    return [fmean(logits) for logits in pieces]


def _chunks(items: Sequence[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk
