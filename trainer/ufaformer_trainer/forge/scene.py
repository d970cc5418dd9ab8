"""Layouts. They are drawn before the edit and shared by both twins, so no seam, crop or border says anything."""

import cv2
import numpy as np
from numpy.random import Generator

from ufaformer_trainer.forge.blend import paste
from ufaformer_trainer.forge.faces import Array, Face, Portrait

SIDE = 256
MAX_ZOOM = 1.8  # beyond this a face has too little detail to hold an edit
MARGIN = 0.12  # how far a tight crop is extended by mirroring, before its second pair of eyes would show


def whole(photo: Portrait) -> Portrait:
    """The full frame, no larger than it need be."""
    image = fit(photo.image)
    return Portrait(image, photo.face.moved(np.eye(2, 3) * image.shape[1] / photo.image.shape[1]))


def fit(image: Array) -> Array:
    scale = SIDE / min(image.shape[:2])
    return image if scale >= 1 else cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def single(photo: Portrait, backdrop: Array, rng: Generator) -> Portrait:
    """One face: mostly a portrait, sometimes small and anywhere, in a frame that is sometimes not square."""
    aspect = np.exp(rng.uniform(-0.3, 0.45)) if rng.random() < 0.2 else 1.0
    size = (round(SIDE * max(aspect, 1)), round(SIDE / min(aspect, 1)))
    height = rng.uniform(0.22, 0.4) if rng.random() < 0.1 else rng.triangular(0.4, 0.8, 0.95)
    return _frame(photo, backdrop, size, height * SIDE, rng)


def pair(photo: Portrait, other: Portrait, rng: Generator) -> Portrait:
    """Two photos, side by side or one above the other. The face that is returned is the first one's."""
    axis = int(rng.random() < 0.85)
    length = SIDE * rng.uniform(1.3, 2.1) if axis else SIDE * 1.3
    share = rng.uniform(0.42, 0.58)
    tiles = []
    for portrait, part in ((photo, share), (other, 1 - share)):
        size = (round(length * part), SIDE) if axis else (SIDE, round(length * part))
        tiles.append(_frame(portrait, portrait.image, size, min(size) * rng.uniform(0.45, 1), rng))
    ours, theirs = tiles
    if rng.random() < 0.5:
        return Portrait(np.concatenate([ours.image, theirs.image], axis), ours.face)
    offset = np.eye(2, 3)
    offset[1 - axis, 2] = theirs.image.shape[axis]
    return Portrait(np.concatenate([theirs.image, ours.image], axis), ours.face.moved(offset))


def _frame(photo: Portrait, backdrop: Array, size: tuple[int, int], height: float, rng: Generator) -> Portrait:
    """The photo in a frame of this width and height, with its face about `height` pixels tall."""
    if rng.random() < 0.5:
        photo = photo.mirrored()
    image, face = photo.image, photo.face
    scale = min(height / (face.box[3] - face.box[1]), MAX_ZOOM)
    if scale < 0.8:  # warping alone would alias
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        face, scale = face.moved(np.eye(2, 3) * scale), 1.0
    matrix = _placement(face, size, scale, rng)
    canvas = cv2.warpAffine(image, matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    extent = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (1 + 2 * MARGIN) - MARGIN
    corners = extent * image.shape[1::-1] @ matrix[:, :2].T + matrix[:, 2]
    covered = np.zeros(canvas.shape[:2], np.float32)
    cv2.fillConvexPoly(covered, corners.round().astype(np.int32), (1.0,))
    if not covered.all():
        canvas = paste(canvas, _wallpaper(backdrop, size, rng), covered, rng.uniform(0.5, 4))
    return Portrait(canvas, face.moved(matrix))


def _placement(face: Face, size: tuple[int, int], scale: float, rng: Generator) -> Array:
    centre = (face.box[:2] + face.box[2:]) / 2
    room = np.maximum(size - (face.box[2:] - face.box[:2]) * scale, 0) / 2
    wanted = np.divide(size, 2) + room * rng.uniform(-1, 1, 2) * rng.choice([0.3, 0.9])
    matrix = cv2.getRotationMatrix2D((float(centre[0]), float(centre[1])), rng.normal(0, 5), float(scale))
    matrix[:, 2] += wanted - centre
    return matrix


def _wallpaper(image: Array, size: tuple[int, int], rng: Generator) -> Array:
    """One corner of a photo, tiled: real texture with little of a face in it."""
    image = np.rot90(image, int(rng.integers(4)))
    corner = np.ascontiguousarray(image[: image.shape[0] // 3 + 1, : image.shape[1] // 3 + 1])
    return cv2.warpAffine(corner, np.eye(2, 3) * rng.uniform(1, 2), size, borderMode=cv2.BORDER_REFLECT)
