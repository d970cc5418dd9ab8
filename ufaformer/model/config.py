"""The sizes of a network. Importing this loads no torch."""

from pydantic import BaseModel


class TextConfig(BaseModel, frozen=True, extra="forbid"):
    """The shape of the BERT encoder."""

    vocabulary: int
    width: int
    depth: int
    heads: int
    positions: int = 512


class NetworkConfig(BaseModel, frozen=True, extra="forbid"):
    """Everything needed to rebuild a network without a download. The defaults are the paper's."""

    width: int = 768
    heads: int = 12
    image_size: int = 256
    patch_size: int = 16
    pixel_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    pixel_std: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_depth: int = 12
    text: TextConfig = TextConfig(vocabulary=30522, width=768, depth=6, heads=12)
    frequency_depth: int = 3
    decoder_depth: int = 6
    grounding_queries: int = 5
    keep: tuple[float, float, float, float] = (0.2, 0.6, 0.8, 1.0)  # of the 4×, 2×, 1× and 0.5× maps

    @property
    def grid(self) -> int:
        """Patches along one side of the image."""
        return self.image_size // self.patch_size
