import hashlib
import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from tests.intake.samples import encode, exif, png
from tests.support.photos import jpeg, photo
from ufaformer import images
from ufaformer.errors import InputError
from ufaformer.images import decode, open_image
from ufaformer.resize import to_pixels

PHOTO = photo(1)
ENCODINGS = {
    "jpeg": lambda: encode(PHOTO, "JPEG", quality=98, subsampling=0),
    "progressive": lambda: encode(PHOTO, "JPEG", quality=98, subsampling=0, progressive=True),
    "cmyk": lambda: encode(PHOTO.convert("CMYK"), "JPEG", quality=98),
    "mpo": lambda: encode(PHOTO, "MPO", quality=98, subsampling=0, save_all=True, append_images=[photo(2)]),
    "opaque alpha": lambda: encode(PHOTO.convert("RGBA")),
    "16-bit": lambda: png(96, 64, 16, 2, b"".join(b"\0" + row.repeat(2).tobytes() for row in np.asarray(PHOTO))),
    "webp": lambda: encode(PHOTO, "WEBP", lossless=True),
    "avif": lambda: encode(PHOTO, "AVIF", quality=98, subsampling="4:4:4"),
    "heic": lambda: encode(PHOTO, "HEIF", quality=98, chroma=444),
    "bmp": lambda: encode(PHOTO, "BMP"),
    "tiff": lambda: encode(PHOTO, "TIFF"),
}


def distance(a, b):
    return np.abs(np.asarray(a, dtype=float) - np.asarray(b, dtype=float)).mean()


def refusal(data):
    with pytest.raises(InputError) as caught:
        decode(data, 32)
    return caught.value.reason


@pytest.mark.parametrize("name", ENCODINGS)
def test_one_picture_gives_like_pixels_and_scores_in_any_encoding(name, detector):
    data = ENCODINGS[name]()
    picture = decode(data, 64)
    assert (picture.width, picture.height, picture.animated) == (96, 64, False)
    assert picture.sha256 == hashlib.sha256(data).hexdigest()
    assert distance(picture.pixels, to_pixels(PHOTO, 64)) < 1.5
    encoded, lossless, other = (detector.detect(image).score for image in (data, PHOTO, ImageOps.invert(PHOTO)))
    assert abs(encoded - lossless) < min(0.01, abs(other - lossless) / 4)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_rotation_is_applied_once(format, orientation):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encode(PHOTO, exif=exif(orientation)))))
    image, _ = open_image(
        encode(PHOTO.copy(), format, exif=exif(orientation).tobytes(), quality=95 if format != "TIFF" else None)
    )
    assert image.size == ((64, 96) if orientation > 4 else (96, 64))
    assert distance(image, upright) < 6


def test_broken_metadata_does_not_fail_the_picture():
    assert decode(encode(PHOTO, exif=b"Exif\0\0nonsense"), 32).width == 96


def test_sixteen_bit_grey_is_scaled_not_clipped():
    grey = PHOTO.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert distance(open_image(encode(deep))[0], grey.convert("RGB")) == 0


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(png(2, 1, 8, 6, b"\0\x09\x09\x09\x00\0\0\0\xff"), id="alpha"),
        pytest.param(png(2, 1, 8, 4, b"\0\x09\x00\0\xff"), id="grey alpha"),
        pytest.param(png(2, 1, 8, 2, b"\0\1\2\3\0\0\0", b"\0\1\0\2\0\3"), id="colour key"),
        pytest.param(png(2, 1, 16, 2, b"\0\1\7\2\7\3\7" + bytes(6), b"\1\7\2\7\3\7"), id="16-bit colour key"),
        pytest.param(png(2, 1, 16, 0, b"\0\1\7\0\0", b"\1\7"), id="16-bit grey key"),
        pytest.param(png(2, 1, 8, 0, b"\0\x09\0", b"\0\x09"), id="grey key"),
        pytest.param(png(2, 1, 4, 0, b"\0\x30", b"\0\3"), id="4-bit grey key"),
        pytest.param(png(2, 1, 2, 0, b"\0\x40", b"\0\1"), id="2-bit grey key"),
    ],
)
def test_hidden_pixels_become_white(data):
    assert np.asarray(open_image(data)[0]).tolist() == [[[255, 255, 255], [0, 0, 0]]]


@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_a_transparent_palette_entry_becomes_white(format):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([9, 9, 9, 200, 0, 0])
    flat, _ = open_image(encode(image, format, transparency=0))
    assert np.asarray(flat).tolist() == [[[255, 255, 255], [200, 0, 0]]]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animation_gives_its_first_frame(format):
    frames = [Image.new("RGB", (16, 16), colour) for colour in ("red", "blue")]
    image, animated = open_image(encode(frames[0], format, save_all=True, append_images=frames[1:]))
    assert animated
    assert distance(image, frames[0]) < 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF", "BMP"])
def test_a_truncated_image_fails(format):
    data = encode(photo(1, (200, 200)), format)
    assert refusal(data[: len(data) * 3 // 4]).code == "invalid_image"


@pytest.mark.parametrize(
    "data", [b"<html>Not found</html>", *(encode(PHOTO, name) for name in ("EPS", "PCX", "ICO"))], ids=len
)
def test_only_the_listed_formats_are_opened(data):
    assert "supported format" in refusal(data).message


def test_heic_without_the_extra_names_it(monkeypatch):
    monkeypatch.setattr(images, "FORMATS", tuple(name for name in images.FORMATS if name != "HEIF"))
    assert "ufaformer[heif]" in refusal(encode(PHOTO, "HEIF")).message


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_files_raise_nothing_but_input_errors():
    rng, refused = np.random.default_rng(0), 0
    for make in ENCODINGS.values():
        data = np.frombuffer(make(), np.uint8)
        for _ in range(8):
            damaged = data.copy()
            damaged[rng.integers(0, min(400, len(data)), 3)] = rng.integers(0, 256, 3)
            try:
                assert decode(damaged.tobytes(), 8).pixels.shape == (3, 8, 8)
            except InputError:
                refused += 1
    assert refused > 10


def test_a_fifty_megapixel_photo_is_ordinary():
    picture = decode(encode(Image.new("L", (8160, 6144), 90), "JPEG"), 64)
    assert (picture.width, picture.height) == (8160, 6144)
    assert picture.pixels.unique().tolist() == [90]


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (64, 64), (640, 427), (1500, 1100)])
def test_resizing_is_torch_antialiased_bicubic_and_close_to_pillow(size):
    image = Image.open(io.BytesIO(jpeg(3, size)))
    whole = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]
    expected = torch.nn.functional.interpolate(whole, (64, 64), mode="bicubic", antialias=True)[0]
    assert torch.equal(to_pixels(image, 64), expected)
    assert distance(expected.permute(1, 2, 0), image.resize((64, 64), Image.Resampling.BICUBIC)) < 0.5


# Every other file there is a 32 x 32 PNG.
SIZES = {
    "abc_color": (256, 512),
    "colors-animated": (150, 150),
    "paris_exif_orientation_5": (302, 403),
    "paris": (403, 302),
    "seine": (400, 300),
    "white_1x1": (1, 1),
    "Portrait": (1200, 1800),
    "RGB_8__29x100": (29, 100),
    "RGB": (128, 128),
    "arrow": (3024, 4032),
    "hopper": (128, 128),
    "iss634": (245, 245),
    "pil_sample": (100, 100),
    "sugarshack": (640, 480),
    "transparent": (200, 150),
    "s01": (1, 1),
    "s39": (39, 39),
}


def test_real_files_of_every_format_give_the_right_size_and_status(shared_data, detector):
    paths = sorted((shared_data / "formats").glob("*/*"))
    assert len(paths) == 38
    for path, finding in zip(paths, detector.detect_many((path, None) for path in paths), strict=True):
        size = next((size for start, size in SIZES.items() if path.name.startswith(start)), (32, 32))
        status = "partial" if path.name.startswith(("iss634", "colors-animated")) else "scored"
        assert (finding.status, finding.images[0].width, finding.images[0].height) == (status, *size), path.name


@pytest.mark.parametrize("pattern", ["exif/Portrait_*", "pillow/hopper.*", "png/bas?2c08.png", "png/tb*"])
def test_real_files_of_one_picture_give_like_pixels(shared_data, pattern):
    first, *others = (decode(path.read_bytes(), 32).pixels for path in (shared_data / "formats").glob(pattern))
    assert max(distance(first, other) for other in others) < 3
