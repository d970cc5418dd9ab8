"""From a record in the user's own shape to a post."""

from ufaformer_worker.mapping.mapper import Mapped, Mapper
from ufaformer_worker.mapping.settings import MappingSettings

__all__ = ["Mapped", "Mapper", "MappingSettings"]
