import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from structlog.testing import capture_logs

from tests.support import squares
from tests.support.photos import photo
from ufaformer.errors import UfaformerError
from ufaformer.text import CaptionReader
from ufaformer_schemas import Label
from ufaformer_trainer.augment import Augmentation
from ufaformer_trainer.backbones import pretrained
from ufaformer_trainer.batch import Collator
from ufaformer_trainer.dataset import Mixture
from ufaformer_trainer.example import Example
from ufaformer_trainer.losses import Objective, traces
from ufaformer_trainer.matching import match
from ufaformer_trainer.presets import PRESETS
from ufaformer_trainer.sources import LabelledFile

PRESET = PRESETS["miniature"]
FULL = Label(fake_cls="face_swap&text_attribute", fake_image_box=[10, 10, 50, 40], fake_text_pos=[1])


def collate(*examples, flip=False, frame=(0, 0, 1, 1)):
    collator = Collator(CaptionReader(pretrained(PRESET)[1], 50, ["en"]), 32)
    return collator([(list(examples), Augmentation(flip, (), frame))], np.random.default_rng(0))


def untaught(batch, dense=True):
    """The parameters that get no gradient."""
    torch.manual_seed(0)
    network = pretrained(PRESET)[0]
    sum(Objective(network, replace(PRESET.recipe, dense=dense))(batch).values()).backward()
    return {name for name, each in network.named_parameters() if each.grad is None or not each.grad.any()}


@pytest.mark.parametrize("dense", [False, True])
def test_every_parameter_gets_a_gradient(dense):
    batch = collate(Example(photo(1), "a bad day", FULL), Example(photo(2), "fine", Label(fake_cls="orig")))
    # Softmax cancels a key's bias, which BERT has all the same.
    assert untaught(batch, dense) <= {"text.bert.encoder.layer.0.attention.self.key.bias"}


@pytest.mark.parametrize(
    ("label", "text", "silent"),
    [
        (Label(manipulated=True), "a bad day", {"face_kind_head", "text_kind_head", "box_head", "token_head"}),
        (Label(manipulated=False), "a good day", set()),
        (Label(fake_cls="face_swap"), "a good day", {"box_head"}),
        (Label(fake_cls="text_swap"), "a good day", {"token_head"}),
        (Label(fake_cls="orig"), "", {"text_kind_head", "token_head"}),
    ],
)
def test_a_head_learns_nothing_from_what_a_label_does_not_say(label, text, silent):
    names = untaught(collate(Example(photo(1), text, label)))
    assert {name.split(".")[0] for name in names if name.endswith("_head.0.weight")} == silent


def test_a_caption_with_no_image_borrows_one_with_its_labels():
    batch = collate(Example(photo(1), "a bad day", FULL), Example(None, "all is well", Label(fake_cls="orig")))
    assert batch.image_index.tolist() == [0, 0]
    assert batch.manipulated.tolist() == [1, 1]
    np.testing.assert_equal(batch.kinds[1].tolist(), [1, 0, np.nan, 0])


def test_every_piece_of_an_edited_word_is_positive():
    tokens = collate(Example(photo(1), "a bad day", FULL)).tokens[0]
    np.testing.assert_equal(tokens.tolist(), [np.nan, 0, 1, 1, 1, 0, 0, 0, np.nan])


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("frame", [(0, 0, 1, 1), (0.1, 0.0, 0.7, 0.8)])
def test_a_box_follows_its_face_through_a_flip_and_a_trim(flip, frame):
    image = Image.new("RGB", (96, 64))
    ImageDraw.Draw(image).rectangle([10, 10, 49, 39], "white")
    batch = collate(Example(image, "a b", FULL), flip=flip, frame=frame)
    rows, columns = (batch.pixels[0, 0] > 127).nonzero().numpy().T
    assert batch.boxes_cxcywh[0][0, :2].tolist() == pytest.approx(
        [(columns.mean() + 0.5) / 32, (rows.mean() + 0.5) / 32], abs=0.02
    )


def test_the_pyramid_is_taught_where_a_forgery_differs_from_its_twin():
    pristine = Image.new("RGB", (32, 32), "grey")
    forged = pristine.copy()
    ImageDraw.Draw(forged).rectangle([0, 0, 9, 9], "white")
    label = Label(fake_cls="face_swap", fake_image_box=[0, 0, 32, 32])
    batch = collate(
        Example(pristine, "", Label(fake_cls="orig")), Example(forged, "", label, original=pristine), flip=True
    )
    corners = torch.tensor([[0.1, 0.1, 0], [0.9, 0.1, 0], [0.1, 0.9, 0], [0.9, 0.9, 0]])
    logits = torch.zeros(2, 4, requires_grad=True)
    traces(logits, corners, batch).backward()
    assert (logits.grad < 0).tolist() == [[False] * 4, [False, True, False, False]]
    assert logits.grad.all()
    objective = Objective(pretrained(PRESET)[0], PRESET.recipe)
    assert objective(batch)["pyramid"] > objective(batch._replace(twins=batch.twins[:0]))["pyramid"] + 1


def test_matching_gives_each_face_its_own_proposal():
    truth = torch.tensor([[0.3, 0.5, 0.2, 0.2], [0.4, 0.5, 0.2, 0.2]])
    proposals = torch.tensor([[0.9, 0.9, 0.1, 0.1], [0.34, 0.5, 0.2, 0.2], [0.2, 0.5, 0.2, 0.2]])
    assert match(torch.zeros(3), proposals, truth).tolist() == [-1, 1, 0]


class Numbers:
    def __init__(self, name, size):
        self.name, self.size = name, size

    def __len__(self):
        return self.size

    def draw(self, index, rng):
        return self.name, index


def test_a_mixture_keeps_its_weights_and_visits_every_row_once_a_pass():
    mixture = Mixture([Numbers("a", 50), Numbers("b", 7)], [3, 1], seed=0)
    draws = Counter(mixture.draw(number)[0] for number in range(1400))
    assert {draws["a", index] for index in range(50)} == {21}
    assert {draws["b", index] for index in range(7)} == {50}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image": "gone.jpg"}, "gone.jpg"),
        ({"image": "train.jsonl"}, "not an image"),
        ({"fake_cls": "deepfake"}, "fake_cls"),
        ({"fake_cls": None}, "no label"),
        ({"fake_cls": "text_swap", "fake_text_pos": [4]}, "past the last word"),
        ({"fake_cls": "face_swap", "fake_image_box": [200, 0, 300, 50]}, "outside"),
        ({"fake_cls": "face_swap", "fake_image_box": [0.1, 0.1, 0.5, 0.6]}, "pixels"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line_and_fails_alone(labelled, change, cause):
    posts = [json.loads(line) for line in labelled.read_text().splitlines()]
    posts[4] |= change
    with capture_logs() as logs:
        assert len(LabelledFile(squares.write(labelled.with_name("bad.jsonl"), posts))) == len(posts) - 1
    assert "bad.jsonl:5: " in logs[1]["problem"]
    assert cause in logs[1]["problem"]


def test_a_file_of_mostly_bad_rows_is_refused(tmp_path):
    posts = [{"id": 1, "image": "gone.jpg", "fake_cls": "orig"}]
    with pytest.raises(UfaformerError, match=r"1 of 1 rows .*posts.jsonl:1"):
        LabelledFile(squares.write(tmp_path / "posts.jsonl", posts))
