import cv2
import huggingface_hub
import numpy as np
import pytest
from numpy.random import default_rng
from PIL import Image

from ufaformer.errors import UfaformerError
from ufaformer_trainer.forge import blend, edits, rehearsal, scene
from ufaformer_trainer.forge.faces import detect, find_detector


@pytest.fixture
def yunet(shared_data):
    return find_detector(shared_data / "yunet")


def landmark_error(yunet, image, face):
    """How far the nearest face that YuNet finds is from where it should be, in face units."""
    return min(np.linalg.norm(found.points - face.points, axis=1).mean() for found in detect(yunet, image)) / face.unit


@pytest.mark.parametrize("edit", edits.EDITS, ids=lambda edit: edit.__name__)
def test_every_edit_changes_the_face_and_leaves_its_input_alone(edit, portraits):
    own, other = portraits
    before = own.image.copy()
    forged = edits.apply(edit, own, own.image, edits.OneDonor(other), default_rng(0))
    x1, y1, x2, y2 = own.face.box_within(forged)
    assert cv2.absdiff(forged, before)[y1:y2, x1:x2].mean() > 1
    assert np.array_equal(own.image, before)


def test_an_edit_that_leaves_no_visible_trace_is_dropped(portraits):
    own, other = portraits
    assert (
        edits.apply(lambda target, rng: target.image + 1, own, own.image, edits.OneDonor(other), default_rng(0)) is None
    )


def test_healing_removes_a_difference_in_tone(portraits):
    own = portraits[0]
    image = own.image.astype(np.float32)
    mask = blend.outline(image, own.face, edits.WHOLE, 0.4, default_rng(0))
    assert np.abs(blend.heal(image + np.float32([30, -20, 10]), image, mask) - image)[mask > 0].max() < 1


def test_a_donor_lands_on_the_landmarks(yunet, portraits):
    own, other = portraits
    for donor in (other, other.mirrored()):
        aligned = blend.align(donor, own.image, own.face).clip(0, 255).astype(np.uint8)
        assert landmark_error(yunet, aligned, own.face) < 0.15


@pytest.mark.parametrize("seed", range(8))
def test_layouts_keep_track_of_the_face(yunet, portraits, seed):
    own, other = portraits
    rng = default_rng(seed)
    for staged in (scene.whole(other), scene.single(own, other.image, rng), scene.pair(own, other, rng)):
        assert landmark_error(yunet, staged.image, staged.face) < 0.2


@pytest.mark.parametrize("shape", [(1, 1), (2, 700), (200, 200)])
def test_blank_and_tiny_photos_have_no_faces(yunet, shape):
    assert detect(yunet, np.zeros((*shape, 3), np.uint8)) == ()


def test_a_missing_or_wrong_detector_is_named(tmp_path):
    with pytest.raises(UfaformerError, match="No face detector at"):
        find_detector(tmp_path)
    (tmp_path / "yunet.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UfaformerError, match=r"yunet\.onnx is not a YuNet"):
        find_detector(tmp_path)


def test_the_default_detector_comes_from_the_hub(monkeypatch, yunet):
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda repo, file: {"opencv/face_detection_yunet": yunet}[repo]
    )
    assert find_detector(None) == yunet


def test_an_unreachable_hub_says_what_to_do(monkeypatch):
    def refuse(repo, file):
        raise OSError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(UfaformerError, match="--face-detector"):
        find_detector(None)


def test_rehearsal_edits_the_middle_of_a_photo_without_a_detector(portraits):
    image, donor = (Image.fromarray(portrait.image) for portrait in portraits)
    for seed in range(20):
        change = cv2.absdiff(np.asarray(rehearsal.composite(image, donor, default_rng(seed))), np.asarray(image))
        assert change[64:192, 64:192].any()
        assert not change[:, :16].any()


@pytest.mark.parametrize("size", [(1, 1), (40, 40), (900, 40), (40, 900)])
def test_rehearsal_takes_photos_of_any_shape(portraits, size):
    image = Image.fromarray(portraits[0].image).resize(size)
    assert all(rehearsal.composite(image, image, default_rng(seed)).size == size for seed in range(20))


def test_a_patch_in_a_greyscale_photo_loses_its_colour(portraits):
    own = portraits[0]
    patch = own.image.astype(np.float32)
    sepia = patch.mean(-1, keepdims=True) + np.float32([8, 0, -8])
    mask = blend.outline(patch, own.face, edits.WHOLE, 0.4, default_rng(0))
    matched = blend.match_colour(patch, sepia, mask)[mask > 0]
    assert np.abs(matched[:, 0] - matched[:, 2] - 16).max() < 2
