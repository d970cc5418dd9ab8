"""Labelled manipulations, made from pristine posts."""

from ufaformer_trainer.forge.forge import Forge
from ufaformer_trainer.forge.settings import ForgeSettings

__all__ = ["Forge", "ForgeSettings"]
