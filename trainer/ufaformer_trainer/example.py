"""The unit of training data, whether it was read from a file or forged on the spot."""

from dataclasses import dataclass

from PIL import Image

from ufaformer_schemas import Label


@dataclass(frozen=True)
class Example:
    """An upright RGB image, a caption and what is known about them. Either may be missing.

    Examples that hold the same image object share one pass through the image encoder.
    """

    image: Image.Image | None
    text: str
    label: Label
    language: str | None = None
    original: Image.Image | None = None  # of a forged image: its pristine twin, from an earlier example of the draw
