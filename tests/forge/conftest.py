import json

import numpy as np
import pytest
from PIL import Image

from ufaformer_trainer.forge import album, forge
from ufaformer_trainer.forge.samples import SITTERS

CAPTIONS = [
    "A pilot smiles in the hangar",
    "An officer waits in the hangar",
    "The crew celebrate a safe landing",
    "A teacher talks to the crew",
]


@pytest.fixture(scope="session")
def portraits():
    return [sitter.portrait() for sitter in SITTERS]


@pytest.fixture
def known_faces(monkeypatch, portraits):
    """Stands in for YuNet, which needs a download: it knows the two sample portraits by their size."""
    faces = {portrait.image.shape: (portrait.face,) for portrait in portraits}
    monkeypatch.setattr(forge, "find_detector", lambda path: "known faces")
    monkeypatch.setattr(album, "detect", lambda model, image: faces.get(image.shape, ()))


@pytest.fixture
def photos(tmp_path, portraits, known_faces):
    """A folder with 0.png to 3.png, which have faces, and views/field.png, which has none."""
    folder = tmp_path / "photos"
    (folder / "views").mkdir(parents=True)
    for number in range(4):
        Image.fromarray(portraits[number % 2].image).save(folder / f"{number}.png", compress_level=0)
    field = np.random.default_rng(0).integers(256, size=(60, 90, 3), dtype=np.uint8)
    Image.fromarray(field).save(folder / "views" / "field.png")
    return folder


@pytest.fixture
def posts(photos):
    def write(*rows):
        path = photos / "posts.jsonl"
        path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
        return path

    return write


@pytest.fixture
def captioned(posts):
    return posts(*({"image": f"{number}.png", "text": text} for number, text in enumerate(CAPTIONS)))
