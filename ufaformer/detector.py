"""The Python API, and the steps that the worker's pipeline runs on its own threads."""

import hashlib
import json
import threading
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Self

import torch
from PIL import Image

from ufaformer import images, postprocess
from ufaformer.bundle import Bundle, Precision
from ufaformer.decoders import decoder_pool
from ufaformer.engines import Engine
from ufaformer.engines.choice import build_engine, choose_device, choose_precision
from ufaformer.errors import InputError
from ufaformer.evidence import Evidence
from ufaformer.images import Picture
from ufaformer.inputs import Images, read_images
from ufaformer.runner import Pair, Runner
from ufaformer.text import Caption, CaptionReader
from ufaformer_schemas import Finding, Reason


class Detector:
    """Finds manipulated faces and words. `detect` and `detect_many` may be called from any thread."""

    def __init__(self, bundle: Bundle, engine: Engine, precision: Precision) -> None:
        self.bundle = bundle
        self.precision = precision
        self.runner = Runner(engine)
        self.batch_size = engine.batch_size * engine.batches_at_once
        manifest = bundle.manifest
        self._reader = CaptionReader(bundle.tokenizer(), manifest.preprocessing.max_tokens, manifest.languages)
        self._lock, self._decoders = threading.Lock(), decoder_pool()

    @classmethod
    def load(
        cls, model: str | Path, *, device: str = "auto", precision: str = "auto", threads: int | None = None
    ) -> Self:
        """Load a bundle folder, a folder that `promote` manages, or "starter"."""
        bundle = Bundle.open(model)
        if threads is not None:
            torch.set_num_threads(threads)
        chosen = choose_device(device)
        exactness = choose_precision(precision, bundle, chosen)
        return cls(bundle, build_engine(bundle, chosen, exactness), exactness)

    def detect(self, image: Images, text: str | None = None, language: str | None = None) -> Finding:
        """Check one post. An image is a path, a `data:` URI, bytes, an open file or a Pillow image, or a list.

        Bad input raises nothing: the finding's status is "failed" and its reason names the cause.
        """
        return self.detect_many([(image, text, language)])[0]

    def detect_many(
        self, pairs: Iterable[tuple[Images, str | None] | tuple[Images, str | None, str | None]]
    ) -> list[Finding]:
        """Check many posts in batches. Each is (image, text) or (image, text, language)."""
        findings, remaining = [], iter(pairs)
        # Many batches at a time, so that captions of like length can share one.
        while posts := list(islice(remaining, 16 * self.batch_size)):
            decoding = [self._decoders.map(self._picture, read_images(post[0])) for post in posts]
            captions = [self.read_caption(*post[1:]) for post in posts]
            prepared = list(zip(captions, map(list, decoding), strict=True))
            usable = [
                (each, caption) for caption, pictures in prepared for each in pictures if isinstance(each, Picture)
            ]
            evidence = iter(self.score(usable))
            for caption, pictures in prepared:
                found = [next(evidence) if isinstance(each, Picture) else each for each in pictures]
                findings.append(self.conclude(caption, found))
        return findings

    def read_caption(self, text: str | None, language: str | None = None) -> Caption:
        # A bundle that saw no captions in training would be misled by one.
        return self._reader.read(text, language) if self.bundle.manifest.languages else self._reader.read(None)

    def decode(self, data: bytes) -> Picture:
        return images.decode(data, self.bundle.manifest.network.image_size)

    def cache_key(self, image_sha256: str, caption: Caption) -> str:
        """Names everything that decides a pair's evidence. Thresholds apply afterwards."""
        text = caption.text if caption.read else None
        identity = json.dumps([self.bundle.weights_id, self.precision, image_sha256, text, caption.read])
        return hashlib.sha256(identity.encode()).hexdigest()

    def score(self, pairs: Sequence[Pair]) -> list[Evidence]:
        with self._lock:
            return self.runner.score(pairs)

    def conclude(self, caption: Caption, images: Sequence[Evidence | Reason]) -> Finding:
        return postprocess.conclude(self.bundle.manifest, caption, images)

    def warm_up(self) -> None:
        """Prove the model on a real forward pass. On a GPU this first compiles it; until then it runs eagerly."""
        with self._lock:
            self.runner.engine.warm_up()
            self.runner.forget()
        self.detect(Image.radial_gradient("L"), "a grey circle")

    def _picture(self, image: bytes | Reason) -> Picture | Reason:
        try:
            return image if isinstance(image, Reason) else self.decode(image)
        except InputError as error:
            return error.reason
