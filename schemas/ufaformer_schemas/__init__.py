"""The formats that cross process boundaries: posts and labels in, reports out."""

from ufaformer_schemas.label import FACE_KINDS, KINDS, TEXT_KINDS, Box, Kind, Label
from ufaformer_schemas.post import InlineImage, Post, read_flag, well_formed
from ufaformer_schemas.reasons import Code, Reason
from ufaformer_schemas.report import (
    Face,
    Finding,
    ImageFinding,
    ModelId,
    Report,
    Source,
    Status,
    TypeScores,
    Word,
)

__all__ = [
    "FACE_KINDS",
    "KINDS",
    "TEXT_KINDS",
    "Box",
    "Code",
    "Face",
    "Finding",
    "ImageFinding",
    "InlineImage",
    "Kind",
    "Label",
    "ModelId",
    "Post",
    "Reason",
    "Report",
    "Source",
    "Status",
    "TypeScores",
    "Word",
    "read_flag",
    "well_formed",
]
