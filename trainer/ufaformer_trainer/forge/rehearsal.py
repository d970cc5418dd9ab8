"""Forgeries made with no face detector, so that a refresh can rehearse what its parent knew."""

import numpy as np
from numpy.random import Generator
from PIL import Image

from ufaformer_trainer.forge import edits, scene
from ufaformer_trainer.forge.faces import MIN_FACE, Array, Face, Portrait

# A frontal face in face units, from the point between its eyes.
BOX = np.array([[-1.0, -1.0], [1.0, 1.7]])
POINTS = np.array([[-0.48, 0], [0.48, 0], [0, 0.55], [-0.4, 1], [0.4, 1]])
EDITS = (edits.composite, edits.composite, edits.composite, edits.swap, edits.self_blend)


def composite(image: Image.Image, donor: Image.Image, rng: Generator) -> Image.Image:
    """An RGB image, edited where a portrait's face usually is.

    The guess can miss, and an image that is too small or too plain comes back unedited: let a model label the result.
    """
    if min(*image.size, *donor.size) < 2 * MIN_FACE:
        return image
    # One guess serves both photos, since photos from one source tend to be framed alike.
    unit, eyes = rng.uniform(0.17, 0.28), rng.normal([0.5, 0.45], 0.02)
    own, other = (_assume_face(scene.fit(np.asarray(each)), unit, eyes) for each in (image, donor))
    forged = edits.apply(EDITS[rng.integers(len(EDITS))], own, own.image, edits.OneDonor(other), rng)
    return image if forged is None else Image.fromarray(forged)


def _assume_face(image: Array, unit: float, eyes: Array) -> Portrait:
    scale, origin = unit * min(image.shape[:2]), eyes * image.shape[1::-1]
    return Portrait(image, Face((origin + scale * BOX).ravel(), origin + scale * POINTS))
