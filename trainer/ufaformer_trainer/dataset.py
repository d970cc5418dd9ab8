"""The batches of a run. Each depends only on the seed and its step, so a run resumes and splits exactly."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from ufaformer_trainer.augment import Augmentation
from ufaformer_trainer.batch import Batch, Collator
from ufaformer_trainer.example import Example
from ufaformer_trainer.forge import Forge
from ufaformer_trainer.sources import Source

_CYCLE = 1000


class Mixture:
    """An endless sequence of draws that interleaves sources by weight and visits each in shuffled passes."""

    def __init__(self, sources: Sequence[Source], weights: Sequence[float], seed: int, trim: float = 0) -> None:
        self.sources, self.seed, self.trim = sources, seed, trim
        self.counts = [max(1, round(_CYCLE * weight / sum(weights))) for weight in weights]
        turns = (
            ((turn + 0.5) / count, which, turn) for which, count in enumerate(self.counts) for turn in range(count)
        )
        self.cycle = [(which, turn) for _, which, turn in sorted(turns)]

    def draw(self, number: int) -> tuple[list[Example], Augmentation]:
        cycles, place = divmod(number, len(self.cycle))
        which, turn = self.cycle[place]
        source = self.sources[which]
        epoch, position = divmod(cycles * self.counts[which] + turn, len(source))
        rng = np.random.default_rng([self.seed, number])
        index = int(_shuffled(len(source), self.seed, which, epoch)[position])
        # The forge ages its own images.
        return source.draw(index, rng), Augmentation.choose(rng, effects=not isinstance(source, Forge), trim=self.trim)


@lru_cache(maxsize=32)
def _shuffled(size: int, *seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(size)


class Steps(Dataset[list[Batch]]):
    """For each optimiser step, the micro-batches that fall to this process."""

    def __init__(
        self, mixture: Mixture, collator: Collator, batch_size: int, micro_batch: int, rank: int, ranks: int
    ) -> None:
        self.mixture, self.collator, self.batch_size = mixture, collator, batch_size
        share = range(batch_size * rank // ranks, batch_size * (rank + 1) // ranks)
        self.slots = [share[start : start + micro_batch] for start in range(0, len(share), micro_batch)]

    def __getitem__(self, step: int) -> list[Batch]:
        first = step * self.batch_size
        return [
            self.collator(
                [self.mixture.draw(first + slot) for slot in slots],
                np.random.default_rng([self.mixture.seed, first + slots[0], 1]),
            )
            for slots in self.slots
        ]
