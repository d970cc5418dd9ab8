from pathlib import Path

import pytest
from pydantic import ValidationError

from ufaformer.postfile import parse, read_rows
from ufaformer_schemas import Label, Post
from ufaformer_schemas.__main__ import write


def test_the_json_schemas_are_current(tmp_path):
    write(tmp_path)
    committed, fresh = (
        {path.name: path.read_text() for path in folder.iterdir()}
        for folder in (Path(__file__).parents[2] / "schemas" / "json", tmp_path)
    )
    assert committed == fresh, "run: python -m ufaformer_schemas"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"fake_cls": "faceswap"}, "must be orig"),
        ({"fake_cls": "orig&text_swap"}, "must be orig"),
        ({"manipulated": "maybe"}, "boolean"),
        ({"fake_cls": "orig", "manipulated": True}, "contradicts"),
        ({"fake_cls": "face_swap", "manipulated": False}, "contradicts"),
        ({"fake_cls": "text_swap", "fake_image_box": [1, 2, 3, 4]}, "marks a face"),
        ({"manipulated": False, "fake_text_pos": [0]}, "marks words"),
        ({"fake_image_box": [1, 2, 3]}, "x1, y1, x2, y2"),
        ({"fake_image_box": [50, 50, 20, 20]}, "x1 < x2"),
        ({"fake_image_box": [0, 0, float("inf"), 1]}, "finite"),
        ({"fake_text_pos": [-1]}, "greater than or equal to 0"),
        ({"text": "two words", "fake_text_pos": [2]}, "counts from 0"),
    ],
)
def test_a_malformed_or_contradictory_label_is_refused(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        Label.model_validate(fields)


def test_a_label_says_only_what_it_knows():
    fake, boxed = Label(manipulated=True), Label(fake_image_box=[1, 2, 3, 4])
    assert (fake.verdict, fake.kinds, fake.boxes, fake.words) == (True, None, None, None)
    assert (boxed.verdict, boxed.kinds, boxed.words) == (True, None, None)
    assert Label().verdict is None


@pytest.mark.parametrize("fields", [{"id": True}, {"id": 1.5}, {"id": " "}, {"id": 1, "image": "a", "images": ["b"]}])
def test_an_unusable_id_or_two_image_fields_are_refused(fields):
    with pytest.raises(ValidationError):
        Post.model_validate(fields)


def test_half_an_emoji_is_replaced_in_place():
    assert Post.model_validate_json(Post(id="\ud83d", text="a\ud83db").model_dump_json()).text == "a\ufffdb"


def test_every_real_dgm4_label_is_valid(shared_data):
    verdicts = [parse(Label, row.data).verdict for row in read_rows(shared_data / "research/dgm4/val.jsonl")]
    assert (len(verdicts), verdicts.count(False)) == (22_126, 7_473)
