"""Draws labelled examples from pristine sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from ufaformer_schemas import FACE_KINDS, Kind, Label
from ufaformer_trainer.example import Example
from ufaformer_trainer.forge import degrade, edits, scene
from ufaformer_trainer.forge.album import Album, AlbumDonors
from ufaformer_trainer.forge.captions import CaptionIndex, Wording, strip_punctuation
from ufaformer_trainer.forge.faces import MIN_FACE, Array, Portrait, find_detector
from ufaformer_trainer.forge.sentiment import flip
from ufaformer_trainer.forge.settings import ForgeSettings
from ufaformer_trainer.forge.sources import Source, read_sources

ATTEMPTS = 3


@dataclass(frozen=True)
class Shot:
    """An image, and the face that was forged in it, if any."""

    image: Image.Image | None
    kind: Kind | None = None
    box: Sequence[int] = ()
    original: Image.Image | None = None


def example(shot: Shot, wording: Wording) -> Example:
    fake_cls = "&".join(kind for kind in (shot.kind, wording.kind) if kind) or "orig"
    label = Label(fake_cls=fake_cls, fake_image_box=list(shot.box), fake_text_pos=list(wording.positions))
    return Example(shot.image, wording.text, label, original=shot.original)


class Forge:
    """Forges from a file of posts, a folder of photos, or sources that are already read."""

    def __init__(self, path: Path | Sequence[Source], settings: ForgeSettings) -> None:
        self._sources = read_sources(path) if isinstance(path, Path) else path
        self._kinds = settings.kinds
        needs_faces = not set(FACE_KINDS).isdisjoint(self._kinds) and any(each.image for each in self._sources)
        self._album = Album(self._sources, find_detector(settings.face_detector) if needs_faces else None)
        self._captions = CaptionIndex(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    @property
    def has_captions(self) -> bool:
        return any(source.captions for source in self._sources)

    def draw(self, index: int, rng: Generator) -> list[Example]:
        """One source as a pristine example, then its forgeries. Empty only for a damaged photo with no caption."""
        source = self._sources[index]
        image = source.load()
        if image is None and not source.captions:
            return []
        pristine, *forged = [Shot(None)] if image is None else self._shots(index, image, rng)
        wordings = self._wordings(source, image is not None, rng)
        examples = [example(pristine, wording) for wording in wordings]
        # The forged photo gets the same captions, so that neither half of a post says anything about the other.
        return examples + [example(shot, wording) for shot in forged for wording in wordings]

    def _wordings(self, source: Source, has_image: bool, rng: Generator) -> list[Wording]:
        if not source.captions:
            return [Wording("")]
        text = source.captions[rng.integers(len(source.captions))]
        # DGM4's captions have no punctuation and real ones do, so a model must meet both.
        tidy = strip_punctuation if rng.random() < 0.6 and strip_punctuation(text) else str
        text = tidy(text)
        swapped = self._captions.swap(source, text, tidy, rng) if has_image and "text_swap" in self._kinds else None
        flipped = flip(text, rng) if source.english and "text_attribute" in self._kinds else None
        return [wording for wording in (Wording(text), swapped, flipped) if wording]

    def _shots(self, index: int, image: Array, rng: Generator) -> list[Shot]:
        captioned = bool(self._sources[index].captions)
        donors = AlbumDonors(self._album, index)
        staged = self._stage(index, image, donors, rng)
        fresh = staged.image if staged else scene.fit(image)
        aged = degrade.age(fresh, rng)
        seed = rng.integers(2**63)

        def publish(pixels: Array) -> Image.Image:
            return Image.fromarray(degrade.publish(pixels, np.random.default_rng(seed), keep_colours=captioned))

        pristine = Shot(publish(aged))
        if staged is None:
            return [pristine]
        choices = [(edit, kind, share) for edit, (kind, share) in edits.EDITS.items() if kind in self._kinds]
        shares = np.array([share for *_, share in choices])
        for choice in rng.choice(len(choices), ATTEMPTS, p=shares / shares.sum()):
            edit, kind, _ = choices[choice]
            if (forged := edits.apply(edit, Portrait(aged, staged.face), fresh, donors, rng)) is not None:
                return [pristine, Shot(publish(forged), kind, staged.face.box_within(forged), pristine.image)]
        return [pristine]

    def _stage(self, index: int, image: Array, donors: AlbumDonors, rng: Generator) -> Portrait | None:
        """The scene and the face to forge in it; None where no face is large enough."""
        faces = self._album.faces(index)
        faces = tuple(face for face in faces if face.unit >= faces[0].unit / 2)
        if not faces:
            return None
        photo, layout = Portrait(image, faces[rng.integers(len(faces))]), rng.random()
        if self._sources[index].captions or layout < 0.1:  # a caption describes the whole frame
            staged = scene.whole(photo)
        elif (other := donors.bystander(rng)) and layout < 0.38:
            staged = scene.pair(photo, other, rng)
        else:
            staged = scene.single(photo, (other or photo).image, rng)
        x1, y1, x2, y2 = staged.face.box_within(staged.image)
        return staged if min(x2 - x1, y2 - y1) >= MIN_FACE else None
