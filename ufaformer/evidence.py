"""The network's raw answer for one image with its caption: what the cache holds."""

from pydantic import BaseModel


class Evidence(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Logits, before calibration and thresholds. It holds nothing of the caption or the picture themselves."""

    width: int
    height: int
    sha256: str
    animated: bool
    manipulated: float
    kinds: tuple[float, float, float, float]  # in the order of KINDS
    faces: list[tuple[float, float, float, float, float]]  # centre x, centre y, width, height as fractions; logit
    words: list[float]  # one for each span of the caption
