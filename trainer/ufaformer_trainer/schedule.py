"""How far a run has come, by steps or by the clock, and the learning rate that follows."""

import math
from dataclasses import dataclass

from ufaformer_trainer.presets import Recipe

_LONGEST_WARM_UP = 0.1  # of the run
_STEPS_BETWEEN_VALIDATIONS = 100  # at the least


@dataclass(frozen=True)
class Schedule:
    recipe: Recipe
    steps: float  # either may be infinite
    seconds: float

    def progress(self, step: int, seconds: float) -> float:
        return min(1.0, max(step / self.steps, seconds / self.seconds))

    @property
    def validations(self) -> float:
        return max(1, min(self.recipe.validations, self.steps / _STEPS_BETWEEN_VALIDATIONS))

    def rate_share(self, step: int, progress: float) -> float:
        """A linear warm-up under a cosine."""
        warm = max((step + 1) / self.recipe.warm_up_steps, (progress + 1 / self.steps) / _LONGEST_WARM_UP)
        final = self.recipe.final_share
        return min(1.0, warm) * (final + (1 - final) * (1 + math.cos(math.pi * progress)) / 2)
