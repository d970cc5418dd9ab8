"""A toy task with all four labels: a coloured square is the forged face, and one word is the edit."""

import json

import numpy as np
from PIL import ImageDraw

from tests.support.photos import photo

FACES = {None: None, "face_swap": "red", "face_attribute": "blue"}
WORDS = {None: "a", "text_swap": "x", "text_attribute": "z"}


def rows(folder, count, seed=0):
    rng = np.random.default_rng(seed)
    for number in range(count):
        face, text = (None, None) if number % 4 == 0 else (list(FACES)[number % 3], list(WORDS)[number // 3 % 3])
        image, box = photo(seed * 1000 + number).convert("L").convert("RGB"), []
        if face:
            x, y = int(rng.integers(0, 56)), int(rng.integers(0, 32))
            box = [x, y, x + 40, y + 32]
            ImageDraw.Draw(image).rectangle(box, FACES[face])
        image.save(folder / f"{seed}-{number}.png")
        words, at = list(rng.choice(list("bcdef"), 4)), int(rng.integers(4))
        words[at] = WORDS[text]
        yield {
            "id": number,
            "image": f"{seed}-{number}.png",
            "text": " ".join(words),
            "fake_cls": "&".join(filter(None, (face, text))) or "orig",
            "fake_image_box": box,
            "fake_text_pos": [at] if text else [],
        }


def write(path, posts):
    path.write_text("".join(json.dumps(post) + "\n" for post in posts))
    return path
