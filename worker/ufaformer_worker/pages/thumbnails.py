"""Small upright copies of pictures, without their metadata, to embed in a page."""

import base64
import io

from PIL import Image

from ufaformer_schemas import Box

SIDE = 512
CLOSE_UP_SIDE = 160


def thumbnail(image: Image.Image, side: int = SIDE) -> str:
    """A data: URI."""
    scale = min(1.0, side / max(image.size))
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    small = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    small.info = {}  # Pillow would write the original's comment again
    file = io.BytesIO()
    small.save(file, "JPEG", quality=78, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def close_up(image: Image.Image, box: Box) -> str | None:
    """A face with some of its surroundings, cut from the original. None where the thumbnail shows it well enough."""
    x, y, side = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, max(box[2] - box[0], box[3] - box[1], 2)
    if side > max(image.size) / 4:
        return None
    reach = 0.7 * side
    return thumbnail(image.crop((x - reach, y - reach, x + reach, y + reach)), CLOSE_UP_SIDE)
