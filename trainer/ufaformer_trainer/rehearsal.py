"""Keeps a refresh from forgetting: the parent's answers on posts forged from the user's own stay the targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ufaformer_schemas import Label
from ufaformer_trainer.example import Example
from ufaformer_trainer.forge.rehearsal import composite
from ufaformer_trainer.forge.sentiment import flip
from ufaformer_trainer.sources import LabelledPost

SHARE = 0.4  # of a refresh's draws

# For verdicts that come without captions, crossed to give a few hundred.
_SUBJECTS = (
    "The mayor",
    "A local teacher",
    "The prime minister",
    "Her brother",
    "The team captain",
    "A police officer",
)
_DEEDS = (
    "spoke to reporters",
    "won the final vote",
    "visited the new hospital",
    "lost the appeal",
    "thanked the crowd",
)
_SETTINGS = ("on Monday", "after a difficult week", "in the capital last year", "during the annual festival", "")


@dataclass(frozen=True)
class Rehearsal:
    """Unlabelled examples, for the parent to label."""

    rows: Sequence[LabelledPost]
    captioned: bool  # whether the parent reads captions

    def __len__(self) -> int:
        return len(self.rows)

    def draw(self, index: int, rng: np.random.Generator) -> list[Example]:
        row = self.rows[index]
        image, donor = _photo(row), _photo(self.rows[int(rng.integers(len(self.rows)))])
        if image and donor:
            image = composite(image, donor, rng)
        text = row.post.text or " ".join(rng.choice(part) for part in (_SUBJECTS, _DEEDS, _SETTINGS))
        flipped = flip(text, rng)
        texts = ["", flipped.text if flipped and rng.random() < 0.5 else text] if self.captioned else [""]
        return [Example(image, text, Label()) for text in texts]


def _photo(row: LabelledPost) -> Image.Image | None:
    return next(map(row.image, row.post.image_refs), None)
