import pickle

import numpy as np
import pytest
from numpy.random import default_rng
from structlog.testing import capture_logs

from ufaformer.errors import UfaformerError
from ufaformer_trainer.forge import Forge, ForgeSettings
from ufaformer_trainer.forge.album import Album, AlbumDonors
from ufaformer_trainer.forge.sources import read_sources


def classes(examples):
    return [example.label.fake_cls for example in examples]


def contents(examples):
    return [(example.image.tobytes(), example.text, example.label) for example in examples]


def test_twins_differ_only_at_the_labelled_face(posts):
    forge = Forge(posts({"image": "0.png"}, {"image": "1.png"}), ForgeSettings())
    sizes, kinds = set(), set()
    for seed in range(80):
        pristine, forged = forge.draw(seed % 2, default_rng(seed))
        assert pristine.label.fake_cls == "orig"
        assert pristine.label.boxes == ()
        assert forged.original is pristine.image
        ((x1, y1, x2, y2),) = np.array(forged.label.boxes, int)
        assert 0 <= x1 < x2 <= forged.image.width
        assert 0 <= y1 < y2 <= forged.image.height
        change = np.abs(np.asarray(forged.image, int) - np.asarray(pristine.image, int))
        assert change[y1:y2, x1:x2].mean() > 0.5
        reach = 32  # feathering, and the JPEG blocks that it touches
        change[max(y1 - reach, 0) : y2 + reach, max(x1 - reach, 0) : x2 + reach] = 0
        assert not change.any()
        sizes.add((y2 - y1) // 40)
        kinds.add(forged.label.fake_cls)
    assert len(sizes) >= 4
    assert kinds == {"face_swap", "face_attribute"}


def test_a_draw_depends_on_its_arguments_alone(captioned):
    fresh, used = Forge(captioned, ForgeSettings()), Forge(captioned, ForgeSettings())
    for index in range(len(used)):
        used.draw(index, default_rng(index))
    expected = contents(fresh.draw(1, default_rng(7)))
    assert contents(pickle.loads(pickle.dumps(used)).draw(1, default_rng(7))) == expected
    assert contents(fresh.draw(1, default_rng(8))) != expected


def test_caption_variants_share_their_image(captioned):
    examples = Forge(captioned, ForgeSettings(kinds=("face_swap", "text_swap", "text_attribute"))).draw(
        0, default_rng(0)
    )
    assert classes(examples) == [
        *("orig", "text_swap", "text_attribute"),
        *("face_swap", "face_swap&text_swap", "face_swap&text_attribute"),
    ]
    assert len({id(example.image) for example in examples[:3]}) == 1
    assert len({id(example.image) for example in examples}) == 2


@pytest.mark.parametrize("kind", ["face_swap", "face_attribute", "text_swap", "text_attribute"])
def test_only_the_chosen_kinds_are_made(captioned, kind):
    forge = Forge(captioned, ForgeSettings(kinds=(kind,)))
    assert {name for seed in range(8) for name in classes(forge.draw(seed % 4, default_rng(seed)))} == {"orig", kind}


def test_text_alone_is_flipped_but_never_swapped_and_needs_no_detector(tmp_path):
    path = tmp_path / "text.csv"
    path.write_text("text\nThe team won the final\nThe team left the ground\n")
    examples = Forge(path, ForgeSettings(face_detector=tmp_path / "absent.onnx")).draw(0, default_rng(0))
    assert classes(examples) == ["orig", "text_attribute"]
    assert [example.image for example in examples] == [None, None]


def test_captions_in_other_languages_are_not_flipped(posts):
    path = posts(
        {"text": "Der Kanzler war in Berlin", "language": "de"}, {"text": "He was in Rome", "language": "en-GB"}
    )
    forge = Forge(path, ForgeSettings())
    assert [len(forge.draw(index, default_rng(0))) for index in range(2)] == [1, 2]


def test_a_photo_with_no_face_still_serves_its_captions(posts):
    path = posts(
        {"image": "views/field.png", "captions": ["A field in the rain"]}, {"image": "0.png", "text": "A pilot"}
    )
    assert classes(Forge(path, ForgeSettings()).draw(0, default_rng(0))) == ["orig", "text_swap", "text_attribute"]


def test_a_lone_photo_is_forged_without_a_donor(posts):
    forge = Forge(posts({"image": "0.png"}), ForgeSettings())
    assert "face_swap" in {name for seed in range(10) for name in classes(forge.draw(0, default_rng(seed)))}


def test_a_folder_gives_the_photos_of_its_subfolders_but_no_hidden_files(photos):
    (photos / "._0.png").write_bytes(b"resource fork")
    (photos / "notes.txt").write_text("not a photo")
    (photos / "1.png").rename(photos / "1.PNG")
    assert [source.group for source in read_sources(photos)] == ["0.png", "1.PNG", "2.png", "3.png", "views/field.png"]


def test_rows_labelled_as_manipulated_are_not_pristine(posts):
    path = posts(
        {"image": "0.png", "fake_cls": "orig"},
        {"image": "1.png", "fake_cls": "face_swap"},
        {"image": "2.png", "manipulated": True},
        {"image": "3.png", "manipulated": False},
    )
    assert [source.image for source in read_sources(path)] == ["0.png", "3.png"]


def test_bad_rows_fail_alone_and_are_named_by_file_and_line(posts):
    path = posts({"image": "0.png"}, "{broken", {"image": "absent.png"}, {"captions": 5}, {"id": 1}, {"text": "Fine"})
    with capture_logs() as logs:
        assert len(Forge(path, ForgeSettings())) == 2
    assert [entry["where"] for entry in logs] == [f"{path}:{line}" for line in (2, 3, 4, 5)]
    assert "absent.png" in logs[1]["cause"]


def test_a_damaged_photo_is_named_and_gives_nothing(photos):
    (photos / "0.png").write_bytes(b"not a photo")
    with capture_logs() as logs:
        assert Forge(photos, ForgeSettings()).draw(0, default_rng(0)) == []
    assert logs[0]["where"].endswith("0.png")


def test_nothing_to_forge_from_is_an_error(posts):
    with pytest.raises(UfaformerError, match="no pristine photo or caption"):
        Forge(posts({"image": "0.png", "manipulated": True}), ForgeSettings())


def test_strangers_are_other_people_and_expressions_are_ones_own(posts, portraits):
    path = posts({"image": "0.png", "person": 1}, {"image": "2.png", "person": "1"}, {"image": "1.png", "person": 2})
    album = Album(read_sources(path), "known faces")
    ours, theirs = portraits
    for seed in range(5):
        assert AlbumDonors(album, 0).stranger(ours.face, default_rng(seed)).image.shape == theirs.image.shape
        assert AlbumDonors(album, 0).other_expression(default_rng(seed)).image.shape == ours.image.shape
    assert AlbumDonors(album, 2).other_expression(default_rng(0)) is None


def test_a_forge_knows_whether_it_has_captions(photos, captioned):
    assert Forge(captioned, ForgeSettings()).has_captions
    assert not Forge(photos, ForgeSettings()).has_captions


def test_a_spreadsheet_may_capitalise_its_columns(photos):
    (photos / "people.csv").write_text("Image;Person\r\n0.png;Ann\r\n1.png;Ann\r\n", encoding="utf-8-sig")
    assert [source.group for source in read_sources(photos / "people.csv")] == ["Ann", "Ann"]
