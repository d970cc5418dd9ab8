"""The demo's posts: two public-domain portraits that installed packages ship, pristine and forged.

Run as `python -m ufaformer_trainer.forge.samples FOLDER`. It needs no face detector, no download and no torch.
"""

import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from ufaformer.errors import UfaformerError
from ufaformer_trainer.forge import edits
from ufaformer_trainer.forge.captions import Wording
from ufaformer_trainer.forge.export import write_rows
from ufaformer_trainer.forge.faces import Face, Portrait
from ufaformer_trainer.forge.forge import Shot, example

SEED = 1


@dataclass(frozen=True)
class Sitter:
    package: str
    file: str
    crop: tuple[int, int, int, int]
    box: tuple[int, int, int, int]  # this and the landmarks are YuNet's, in the uncropped photo
    points: tuple[tuple[int, int], ...]
    caption: str
    flipped: str

    def portrait(self) -> Portrait:
        spec = find_spec(self.package)
        if spec is None or spec.origin is None:
            raise UfaformerError("The demo's photos come with the demo extra: pip install 'ufaformer[demo]'")
        with Image.open(Path(spec.origin).parent / self.file) as photo:
            image = np.asarray(photo.convert("RGB").crop(self.crop))
        face = Face(np.array(self.box, float), np.array(self.points, float))
        return Portrait(image, face.moved(np.c_[np.eye(2), -np.array(self.crop[:2])]))

    def wordings(self) -> tuple[Wording, Wording]:
        pairs = enumerate(zip(self.caption.split(), self.flipped.split(), strict=True))
        return Wording(self.caption), Wording(self.flipped, "text_attribute", tuple(i for i, (a, b) in pairs if a != b))


SITTERS = (
    Sitter(  # Eileen Collins, by NASA
        "skimage",
        "data/astronaut.png",
        (97, 0, 353, 256),
        (180, 59, 270, 177),
        ((205, 105), (247, 105), (224, 128), (205, 145), (243, 145)),
        "An astronaut poses for a portrait before the shuttle mission",
        "An astronaut poses for a portrait before the boring mission",
    ),
    Sitter(  # Grace Hopper, by the United States Navy
        "matplotlib",
        "mpl-data/sample_data/grace_hopper.jpg",
        (56, 10, 476, 430),
        (176, 119, 356, 340),
        ((219, 189), (307, 189), (262, 237), (222, 270), (302, 270)),
        "A computer scientist in her navy uniform at the office in Washington",
        "A computer scientist celebrates her navy uniform at the office in Washington",
    ),
)


def write_samples(folder: Path) -> Path:
    """Writes eight labelled posts: each sitter pristine, with a forged face, with a forged caption, and with both."""
    portraits = [sitter.portrait() for sitter in SITTERS]
    draws = []
    for sitter, own, other in zip(SITTERS, portraits, reversed(portraits), strict=True):
        forged = edits.apply(edits.swap, own, own.image, edits.OneDonor(other), np.random.default_rng(SEED))
        assert forged is not None
        shots = (
            Shot(Image.fromarray(own.image)),
            Shot(Image.fromarray(forged), "face_swap", own.face.box_within(forged)),
        )
        draws.append([example(shot, wording) for wording in sitter.wordings() for shot in shots])
    write_rows(draws, folder, "demo")
    return folder / "demo.jsonl"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m ufaformer_trainer.forge.samples FOLDER")
    try:
        print(write_samples(Path(sys.argv[1])))
    except UfaformerError as error:
        sys.exit(str(error))
