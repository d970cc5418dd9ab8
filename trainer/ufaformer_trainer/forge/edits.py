"""Face edits. Each takes the region around one face and returns it forged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
from numpy.random import Generator

from ufaformer_schemas import Kind
from ufaformer_trainer.forge import blend, degrade
from ufaformer_trainer.forge.blend import EYES, MOUTH, NOSE
from ufaformer_trainer.forge.faces import Array, Face, Portrait

WHOLE = EYES + NOSE + MOUTH
PARTS: tuple[tuple[int, ...], ...] = (EYES[:1], EYES[1:], NOSE, MOUTH)
MIN_CHANGE = 3.0  # mean grey levels over the face's most changed tenth; anything fainter would be label noise


class Donors(Protocol):
    def stranger(self, face: Face, rng: Generator, *, crisp: bool = False) -> Portrait | None:
        """Someone else in about the same pose; with `crisp`, sharp and well lit too."""

    def other_expression(self, rng: Generator) -> Portrait | None:
        """The same person in another photo."""


@dataclass(frozen=True, eq=False)
class Target:
    """The region around a face, as float32: as it stands in the scene, and as it was before the scene aged."""

    image: Array
    fresh: Array
    face: Face
    donors: Donors


def swap(target: Target, rng: Generator) -> Array | None:
    """A stranger's whole face, colour-matched, then feathered or healed in."""
    image, face = target.image, target.face
    if (donor := target.donors.stranger(face, rng)) is None:
        return None
    mask = blend.outline(image, face, WHOLE, rng.uniform(0.3, 0.55), rng)
    patch = blend.match_colour(blend.align(donor, image, face), image, mask, rng.uniform(0.5, 1))
    if rng.random() < 0.6:
        patch = blend.heal(patch, image, mask)
    return blend.paste(patch, image, mask, face.unit * rng.uniform(0.02, 0.1))


def composite(target: Target, rng: Generator) -> Array | None:
    """Eyes, nose or mouth from strangers, placed by hand: a little off in size, angle and tone."""
    image, face = target.image, target.face
    parts = [part for part in PARTS if rng.random() < 0.55] or [EYES]
    if rng.random() < 0.5:
        parts = [sum(parts, ())]
    layer = None
    for part in parts:
        if layer is None or rng.random() < 0.5:
            if (donor := target.donors.stranger(face, rng, crisp=rng.random() < 0.3)) is None:
                return None
            layer = blend.align(donor, image, face)
        shift = rng.normal(0, 0.025 * face.unit, 2)
        patch = blend.nudge(layer, face.points[list(part)].mean(0), shift, rng.normal(0, 4), rng.uniform(0.93, 1.18))
        mask = blend.outline(
            image, face, part, rng.uniform(0.3, 0.45) if len(part) == 1 else rng.uniform(0.24, 0.38), rng
        )
        patch = blend.match_colour(patch, image, mask, rng.uniform(0.5, 1))
        patch = blend.heal(patch, image, mask) if rng.random() < 0.5 else _tint(patch, 0.025, rng)
        image = blend.paste(patch, image, mask, face.unit * rng.uniform(0.01, 0.07))
    return image


def self_blend(target: Target, rng: Generator) -> Array:
    """The face's own pixels, shifted and retoned, so that only the traces of blending give it away."""
    image, face = target.image, target.face
    patch = _tint(target.fresh, 0.05, rng)
    if rng.random() < 0.5:
        patch = degrade.sharpen(patch, rng.uniform(0.8, 2), rng.uniform(0.6, 2))
    elif rng.random() < 0.5:
        patch = degrade.resample(patch, rng.uniform(2, 4))
    patch = blend.nudge(patch, face.points.mean(0), rng.normal(0, 0.04 * face.unit, 2), 0, rng.uniform(0.94, 1.08))
    mask = blend.outline(image, face, WHOLE, rng.uniform(0.25, 0.55), rng)
    return blend.paste(patch, image, mask, face.unit * rng.uniform(0.02, 0.08))


def synthesise(target: Target, rng: Generator) -> Array | None:
    """A face as a generator paints it: crisp and evenly lit whatever the photo is like, with no seam."""
    image, face = target.image, target.face
    if (donor := target.donors.stranger(face, rng, crisp=True)) is None:
        return None
    mask = blend.outline(image, face, WHOLE, rng.uniform(0.35, 0.55), rng)
    patch = blend.match_colour(blend.align(donor, image, face), image, mask, rng.uniform(0.35, 1))
    patch = blend.relight(_render(patch, face, rng), image, face.unit * rng.uniform(0.1, 0.45))
    return blend.paste(blend.heal(patch, image, mask), image, mask, face.unit * rng.uniform(0.04, 0.1))


def restore(target: Target, rng: Generator) -> Array:
    """The same face repainted by a generator, with detail that the rest of the photo lacks."""
    image, face = target.image, target.face
    patch = degrade.sharpen(target.fresh, face.unit * rng.uniform(0.03, 0.08), rng.uniform(0.4, 1.1))
    patch = blend.push(patch, face.points, rng.normal(0, 0.025 * face.unit, (5, 2)), 0.35 * face.unit)
    mask = blend.outline(image, face, WHOLE, rng.uniform(0.35, 0.55), rng)
    return blend.paste(blend.heal(_render(patch, face, rng), image, mask), image, mask, 0.06 * face.unit)


def decode(target: Target, rng: Generator) -> Array | None:
    """A stranger's face from a low-resolution autoencoder: waxy, and softer than the photo."""
    if (swapped := swap(target, rng)) is None:
        return None
    face = target.face
    patch = degrade.resample(_smooth_skin(swapped, rng), max(1.5, face.unit / rng.uniform(14, 28)))
    mask = blend.outline(patch, face, WHOLE, rng.uniform(0.35, 0.55), rng)
    return blend.paste(patch, swapped, mask, 0.05 * face.unit)


def change_expression(target: Target, rng: Generator) -> Array:
    """The person's real other expression where there is a photo of it; otherwise a smile or frown by warping."""
    image, face = target.image, target.face
    if (donor := target.donors.other_expression(rng)) is not None and rng.random() < 0.8:
        mask = blend.outline(image, face, WHOLE if rng.random() < 0.5 else MOUTH, rng.uniform(0.35, 0.5), rng)
        patch = blend.heal(blend.match_colour(blend.align(donor, image, face), image, mask), image, mask)
    else:
        smile = rng.choice([-1, 1]) * rng.uniform(0.12, 0.2)
        brows = face.points[:2] + np.array([[0.15, -0.25], [-0.15, -0.25]]) @ face.axes
        moves = smile * np.array([[-0.4, -1], [0.4, -1], [0, -0.5], [0, -0.5]]) @ face.axes
        patch = blend.push(target.fresh, np.vstack([face.points[3:], brows]), moves, 0.28 * face.unit)
        mask = blend.outline(image, face, WHOLE, 0.5, rng)
    # Editing networks repaint the face that they change.
    patch = _render(patch, face, rng) if rng.random() < 0.5 else _smooth_skin(patch, rng)
    return blend.paste(patch, image, mask, 0.06 * face.unit)


@dataclass(frozen=True)
class OneDonor:
    """The same stranger for every edit."""

    donor: Portrait

    def stranger(self, face: Face, rng: Generator, *, crisp: bool = False) -> Portrait:
        return self.donor

    def other_expression(self, rng: Generator) -> None:
        return None


Edit = Callable[[Target, Generator], Array | None]

EDITS: dict[Edit, tuple[Kind, float]] = {
    composite: ("face_swap", 0.5),
    synthesise: ("face_swap", 0.24),
    restore: ("face_swap", 0.02),
    swap: ("face_swap", 0.07),
    self_blend: ("face_swap", 0.06),
    decode: ("face_swap", 0.03),
    change_expression: ("face_attribute", 0.08),
}
"""Each edit's label, and its share of the forged faces."""


def apply(edit: Edit, scene: Portrait, fresh: Array, donors: Donors, rng: Generator) -> Array | None:
    """The scene with its face forged, or None where the edit lacks a donor or leaves too little trace."""
    x1, y1, x2, y2 = scene.face.box_within(scene.image)
    margin = round(0.1 * scene.face.unit)
    left, top = max(x1 - margin, 0), max(y1 - margin, 0)
    region = np.s_[top : y2 + margin, left : x2 + margin]
    before = scene.image[region]
    face = scene.face.moved(np.array([[1.0, 0, -left], [0, 1, -top]]))
    edited = edit(Target(before.astype(np.float32), fresh[region].astype(np.float32), face, donors), rng)
    if edited is None:
        return None
    after = degrade.to_bytes(edited)
    change = np.sort(cv2.resize(cv2.absdiff(after, before), (20, 20), interpolation=cv2.INTER_AREA).mean(-1), None)
    if change[-len(change) // 10 :].mean() < MIN_CHANGE:
        return None
    forged = scene.image.copy()
    forged[region] = after
    return forged


def _tint(patch: Array, spread: float, rng: Generator) -> Array:
    return cv2.transform(patch, np.diag(np.exp(rng.normal(0, spread) + rng.normal(0, spread / 2, 3))))


def _smooth_skin(patch: Array, rng: Generator) -> Array:
    return cv2.bilateralFilter(patch, 5, rng.uniform(20, 60), 3)


def _render(patch: Array, face: Face, rng: Generator) -> Array:
    """A generator's finish: no sensor noise or JPEG blocks, but hard edges and pores of its own."""
    if rng.random() < 0.4:
        patch = _smooth_skin(patch, rng)
    patch = degrade.sharpen(patch, max(0.7, face.unit * rng.uniform(0.012, 0.025)), rng.uniform(0, 0.8))
    if rng.random() < 0.6:
        patch = patch + degrade.grain(patch, rng.uniform(0.5, 2.8), rng)
    return patch
