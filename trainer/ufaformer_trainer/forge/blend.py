"""The tools of a face edit: masks, warps and ways to hide a seam. Images here are float32."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from ufaformer_trainer.forge.faces import Array, Face, Portrait

EYES, NOSE, MOUTH = (0, 1), (2,), (3, 4)
COARSE = 32  # smooth fields are solved on a grid this wide, then enlarged


def blur(image: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def resize(image: Array, like: Array) -> Array:
    return cv2.resize(image, (like.shape[1], like.shape[0]), interpolation=cv2.INTER_LINEAR)


def outline(image: Array, face: Face, landmarks: Sequence[int], reach: float, rng: Generator) -> Array:
    """A hard, irregular mask that extends about `reach` face units around some landmarks, and stays on the face."""
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False) + rng.uniform(0, 1)
    ring = np.stack([np.cos(angles) * 1.1, np.sin(angles)], 1) * rng.uniform(0.8, 1.2, (len(landmarks), 8, 1))
    corners = (face.points[list(landmarks), None] + reach * ring @ face.axes).reshape(-1, 2)
    mask, head = np.zeros((2, *image.shape[:2]), np.float32)
    cv2.fillConvexPoly(mask, cv2.convexHull(corners.round().astype(np.int32)), (1.0,))
    x1, y1, x2, y2 = face.box
    cv2.ellipse(head, (((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, (y2 - y1) * 1.03), 0.0), (1.0,), -1)
    return np.asarray(mask * head)


def align(donor: Portrait, image: Array, face: Face) -> Array:
    """The donor's image, drawn so that its landmarks fall on the face's."""
    # Phantom points hold the map close to a similarity, which landmarks in profile would not.
    source, target = (np.vstack([f.points, f.points.mean(0) + 0.4 * f.axes]) for f in (donor.face, face))
    pixels, shrink = donor.image, face.unit / donor.face.unit
    if shrink < 0.7:
        pixels = cv2.resize(pixels, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        source = (source + 0.5) * shrink - 0.5
    matrix = np.linalg.lstsq(np.c_[target, np.ones(len(target))], source, rcond=None)[0].T
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    size = (image.shape[1], image.shape[0])
    return cv2.warpAffine(pixels, matrix, size, flags=flags, borderMode=cv2.BORDER_REFLECT).astype(np.float32)


def nudge(image: Array, centre: Array, shift: Array, degrees: float, scale: float) -> Array:
    matrix = cv2.getRotationMatrix2D((float(centre[0]), float(centre[1])), degrees, scale)
    matrix[:, 2] += shift
    size = (image.shape[1], image.shape[0])
    return cv2.warpAffine(image, matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def push(image: Array, points: Array, moves: Array, radius: float) -> Array:
    """Drags each point by its move, and its neighbourhood with it, like a liquify brush."""
    xs, ys = (np.arange(side, dtype=np.float32) for side in image.shape[1::-1])
    grid = np.stack(np.meshgrid(xs, ys), -1)
    for (x, y), move in zip(points + moves, moves, strict=True):
        weight = np.outer(np.exp(-(((ys - y) / radius) ** 2)), np.exp(-(((xs - x) / radius) ** 2)))
        grid -= (weight[..., None] * move).astype(np.float32)
    return cv2.remap(image, grid[..., 0], grid[..., 1], cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def match_colour(patch: Array, image: Array, mask: Array, contrast: float = 1.0) -> Array:
    """Gives the patch the image's mean colour under the mask, and this share of the way to its contrast."""
    inside = (mask > 0.5).astype(np.uint8)
    patch, image = (cv2.cvtColor(each, cv2.COLOR_RGB2YCrCb) for each in (patch, image))
    (mean, spread), (wanted, wanted_spread) = (cv2.meanStdDev(each, mask=inside) for each in (patch, image))
    gain = np.minimum((wanted_spread + 0.1) / (spread + 0.1), 2)
    gain[0] **= contrast  # colour always matches in full: a coloured patch in a greyscale photo would teach nothing
    return cv2.cvtColor(cv2.transform(patch, np.c_[np.diag(gain[:, 0]), wanted - gain * mean]), cv2.COLOR_YCrCb2RGB)


def heal(patch: Array, image: Array, mask: Array) -> Array:
    """Poisson blending, approximately: spreads the mismatch along the mask's edge smoothly over its inside."""
    gap, inside = (cv2.resize(each, (COARSE, COARSE), interpolation=cv2.INTER_AREA) for each in (image - patch, mask))
    edge = cv2.morphologyEx(inside, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))[..., None] + 1e-6
    known = np.concatenate([gap * edge, edge], -1)
    spread = sum(blur(known, sigma) / sigma for sigma in (0.7, 2.0, 6.0))
    return np.asarray(patch + resize(np.asarray(spread)[..., :3] / np.asarray(spread)[..., 3:], patch))


def relight(patch: Array, image: Array, sigma: float) -> Array:
    """Keeps the patch's detail, and takes light and colour broader than `sigma` pixels from the image."""
    gap = cv2.resize(image - patch, (COARSE, COARSE), interpolation=cv2.INTER_AREA)
    return np.asarray(patch + resize(blur(gap, sigma * COARSE / image.shape[1]), patch))


def paste(patch: Array, image: Array, mask: Array, feather: float) -> Array:
    alpha = blur(mask, max(feather, 0.5))
    return cv2.blendLinear(patch, image, alpha, 1 - alpha)
