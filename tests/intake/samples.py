"""Images in the forms that users bring."""

import base64
import io
import struct
import zlib

from PIL import Image


def encode(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def inline(data):
    return {"base64": base64.b64encode(data).decode()}


def exif(orientation=1):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def png(width, height, depth=8, colour=0, rows=b"", transparent=None):
    """Written by hand, for the depths that Pillow cannot write and for headers that promise too much."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    key = chunk(b"tRNS", transparent) if transparent else b""
    return b"\x89PNG\r\n\x1a\n" + header + key + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
