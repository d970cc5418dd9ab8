"""Faces, the photos that hold them, and the detector that finds them."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from ufaformer.errors import UfaformerError

Array: TypeAlias = NDArray[Any]
"""Images are RGB [height, width, 3], 0 to 255; masks are float32 [height, width], 0 to 1."""

HUB_REPOSITORY = "opencv/face_detection_yunet"
HUB_FILE = "face_detection_yunet_2023mar.onnx"
DETECTION_SIDE = 320
MIN_FACE = 20  # pixels across; an edit of anything smaller cannot be seen
MIN_CONFIDENCE = 0.7
MIRRORED = [1, 0, 2, 4, 3]  # the landmarks' order in a mirror


@dataclass(frozen=True, eq=False)
class Face:
    """A box (x1, y1, x2, y2) and five landmarks [5, 2]: eyes, nose tip and mouth corners, pairs left to right."""

    box: Array
    points: Array
    crispness: float = 0.0

    @cached_property
    def unit(self) -> float:
        """The distance from eyes to mouth, which turning the head hardly changes."""
        return max(float(np.linalg.norm(self._drop)), 1.0)

    @property
    def axes(self) -> Array:
        """The face's own right and down, each one unit long."""
        x, y = self._drop
        return np.array([[y, -x], [x, y]])

    @cached_property
    def pose(self) -> Array:
        """The landmarks with position, size and tilt taken out."""
        return np.asarray((self.points - self.points.mean(0)) @ self.axes.T / self.unit**2)

    @property
    def _drop(self) -> Array:
        return np.asarray(self.points[3:].mean(0) - self.points[:2].mean(0))

    def moved(self, matrix: Array) -> "Face":
        """The face after an affine map [2, 3], which may mirror it and tilt it a little."""
        linear, shift = matrix[:, :2], matrix[:, 2]
        points = self.points @ linear.T + shift
        centre = linear @ (self.box[:2] + self.box[2:]) / 2 + shift
        half = (self.box[2:] - self.box[:2]) / 2 * np.linalg.norm(linear, axis=0)
        order = MIRRORED if np.linalg.det(linear) < 0 else slice(None)
        return replace(self, box=np.concatenate([centre - half, centre + half]), points=points[order])

    def mirrored(self, width: int) -> "Face":
        return self.moved(np.array([[-1.0, 0, width - 1], [0, 1, 0]]))

    def box_within(self, image: Array) -> list[int]:
        height, width = image.shape[:2]
        return [int(edge) for edge in np.clip(self.box.round(), 0, [width, height] * 2)]


@dataclass(frozen=True, eq=False)
class Portrait:
    """An image and one face in it."""

    image: Array
    face: Face

    def mirrored(self) -> "Portrait":
        return Portrait(cv2.flip(self.image, 1), self.face.mirrored(self.image.shape[1]))


def find_detector(path: Path | None) -> Path:
    """YuNet's ONNX file: the one given, the one in the folder given, or the hub's."""
    if path is None:
        from huggingface_hub import hf_hub_download

        try:
            path = Path(hf_hub_download(HUB_REPOSITORY, HUB_FILE))
        except Exception as error:  # the hub's client raises its own, its transport's and the system's errors
            raise UfaformerError(
                f"Cannot download the face detector {HUB_REPOSITORY} ({type(error).__name__}). "
                f"Fetch {HUB_FILE} yourself and pass it as --face-detector."
            ) from error
    models = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
    if not models or not models[0].is_file():
        raise UfaformerError(f"No face detector at {path}: expected YuNet's .onnx file, or a folder that holds it.")
    _load(models[0])
    return models[0]


def detect(model: Path, image: Array) -> tuple[Face, ...]:
    """The faces that are large enough to forge, largest first."""
    height, width = image.shape[:2]
    # YuNet misses faces that fill more than about 200 pixels, so small photos shrink too.
    scale = min(0.7, DETECTION_SIDE / max(height, width))
    if min(height, width) * scale < MIN_FACE / 2:
        return ()
    small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    detector = _load(model)
    detector.setInputSize((small.shape[1], small.shape[0]))
    found = detector.detect(cv2.cvtColor(small, cv2.COLOR_RGB2BGR))[1]
    faces = []
    for row in () if found is None else np.asarray(found, np.float64) / scale:
        face = Face(np.concatenate([row[:2], row[:2] + row[2:4]]), row[4:14].reshape(5, 2))
        x1, y1, x2, y2 = face.box_within(image)
        if min(x2 - x1, y2 - y1) >= MIN_FACE:
            faces.append(replace(face, crispness=_crispness(image[y1:y2, x1:x2])))
    return tuple(sorted(faces, key=lambda face: -face.unit))


def _crispness(crop: Array) -> float:
    """How much fine detail and colour a face has: near 0 when blurred, dark or grey, 1 for a studio portrait."""
    middle = cv2.resize(crop, (128, 160), interpolation=cv2.INTER_LINEAR)[45:140, 28:100].astype(np.float32)
    grey = cv2.cvtColor(middle, cv2.COLOR_RGB2GRAY)
    # The median, because a mean would favour spectacles and moustaches, and so make them a sign of forgery.
    detail = np.median(np.abs(grey - cv2.GaussianBlur(grey, (0, 0), 1.0))) / (np.sqrt(grey.std()) + 1)
    colour = np.abs(middle[..., 0] - middle[..., 2]).mean()
    return float(min(detail / 0.25, 1) * min(colour / 20, 1))


@cache
def _load(model: Path) -> cv2.FaceDetectorYN:
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    try:
        return cv2.FaceDetectorYN.create(str(model), "", (DETECTION_SIDE, DETECTION_SIDE), MIN_CONFIDENCE)
    except cv2.error as error:
        raise UfaformerError(f"{model} is not a YuNet face detector in ONNX format.") from error
