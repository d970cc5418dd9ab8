import io

import pytest
from PIL import Image

from tests.support.photos import jpeg, photo


def test_every_form_of_an_image_scores_the_same(detector, tmp_path):
    data = jpeg(1)
    (tmp_path / "a.jpg").write_bytes(data)
    shared = Image.open(io.BytesIO(data))
    forms = [
        data,
        bytearray(data),
        io.BytesIO(data),
        tmp_path / "a.jpg",
        str(tmp_path / "a.jpg"),
        shared,
        shared,
        [data],
    ]
    scores = [finding.score for finding in detector.detect_many((form, "words") for form in forms)]
    assert scores == pytest.approx([detector.detect(data, "words").score] * len(forms), abs=1e-5)


@pytest.mark.parametrize("bad", [Image.open(io.BytesIO(jpeg(1)[:-300])), Image.new("F", (8, 8)), 7, "gone.jpg"])
def test_a_bad_image_fails_alone(detector, bad):
    assert [finding.status for finding in detector.detect_many([(bad, ""), (jpeg(2), "")])] == ["failed", "scored"]


def test_an_animation_is_partial_as_a_pillow_image_too(detector):
    file = io.BytesIO()
    photo(1).save(file, "GIF", save_all=True, append_images=[photo(2)])
    opened, raw = detector.detect_many([(Image.open(file), ""), (file.getvalue(), "")])
    assert (opened.status, opened.score) == ("partial", pytest.approx(raw.score, abs=1e-5))
