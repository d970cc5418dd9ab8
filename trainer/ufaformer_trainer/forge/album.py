"""A set of sources, searched for faces and for donors."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from ufaformer_trainer.forge.faces import MIRRORED, Face, Portrait, detect
from ufaformer_trainer.forge.sources import Source

MAX_DONORS = 3000  # bounds how many photos are searched for faces just to audition them
AUDITIONS = 24


class Album:
    """Finds each photo's faces when they are first wanted, and remembers them."""

    def __init__(self, sources: Sequence[Source], detector: Path | None) -> None:
        self.sources = sources
        self._detector = detector
        self._faces: dict[int, tuple[Face, ...]] = {}
        photos = [index for index, source in enumerate(sources) if source.image is not None]
        self.pool = photos[:: len(photos) // MAX_DONORS + 1]
        self.groups: dict[str, list[int]] = defaultdict(list)
        for index in photos:
            self.groups[sources[index].group].append(index)

    def faces(self, index: int) -> tuple[Face, ...]:
        if self._detector is None:
            return ()
        if index not in self._faces:
            image = self.sources[index].load()
            self._faces[index] = () if image is None else detect(self._detector, image)
        return self._faces[index]

    def portrait(self, index: int) -> Portrait | None:
        """The photo with its largest face."""
        faces = self.faces(index)
        image = self.sources[index].load() if faces else None
        return None if image is None else Portrait(image, faces[0])


@dataclass(frozen=True)
class AlbumDonors:
    """The album's other photos, as donors for the one at `index`."""

    album: Album
    index: int

    def bystander(self, rng: Generator) -> Portrait | None:
        return next(filter(None, map(self.album.portrait, self._strangers(4, rng))), None)

    def stranger(self, face: Face, rng: Generator, *, crisp: bool = False) -> Portrait | None:
        poses = (face.pose, face.pose[MIRRORED] * [-1, 1])
        auditions = [
            (float(np.linalg.norm(donor.pose - pose)) - (0.6 if crisp else 0.2) * donor.crispness, index, mirror)
            for index in self._strangers(AUDITIONS, rng)
            for donor in self.album.faces(index)[:1]
            for mirror, pose in enumerate(poses)
        ]
        if not auditions:
            return None
        _, index, mirror = min(auditions)
        best = self.album.portrait(index)
        return best.mirrored() if best and mirror else best

    def other_expression(self, rng: Generator) -> Portrait | None:
        sources, own = self.album.sources, self.album.sources[self.index]
        others = [
            index
            for index in self.album.groups[own.group]
            # The images of one post share a group too, but need not show one person.
            if sources[index].image != own.image and sources[index].where != own.where
        ]
        return self.album.portrait(others[rng.integers(len(others))]) if others else None

    def _strangers(self, count: int, rng: Generator) -> list[int]:
        sources, pool = self.album.sources, self.album.pool
        drawn = (pool[at] for at in rng.integers(len(pool), size=count))
        return [index for index in drawn if sources[index].group != sources[self.index].group]
