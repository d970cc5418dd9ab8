"""Detect and ground manipulated faces and words in image-and-text posts."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ufaformer.detector import Detector

__all__ = ["Detector"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that the command line starts without torch.
    if name == "Detector":
        from ufaformer.detector import Detector

        return Detector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
