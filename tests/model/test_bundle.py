import hashlib
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.photos import jpeg
from ufaformer import Detector
from ufaformer.bundle import MANIFEST, STARTER, TOKENIZER, WEIGHTS, Bundle, Calibration
from ufaformer.errors import UfaformerError
from ufaformer.weights import load_network, read_weights, save_weights


@pytest.fixture
def copy(bundle_dir, tmp_path):
    return shutil.copytree(bundle_dir, tmp_path / "copy")


def edit_manifest(folder, **changes):
    (folder / MANIFEST).write_text(json.dumps(json.loads((folder / MANIFEST).read_text()) | changes))


@pytest.mark.parametrize("name", [MANIFEST, WEIGHTS, TOKENIZER])
def test_a_half_copied_bundle_is_refused(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:200])
    with pytest.raises(UfaformerError, match="damaged"):
        Bundle.open(copy)
    (copy / name).unlink()
    with pytest.raises(UfaformerError, match=name):
        Bundle.open(copy)


def test_a_newer_format_is_refused(copy):
    edit_manifest(copy, format_version=2)
    with pytest.raises(UfaformerError, match="newer release"):
        Bundle.open(copy)


@pytest.mark.parametrize("tensor", [None, torch.zeros(3), torch.full((1, 32), torch.nan)])
def test_weights_must_fit_the_network_exactly(copy, tensor):
    tensors = load_file(copy / WEIGHTS) | {"decoder.pair": tensor}
    save_file({name: value.clone() for name, value in tensors.items() if value is not None}, copy / "changed")
    with pytest.raises(UfaformerError, match=r"decoder\.pair"):
        read_weights(load_network(Bundle.open(copy)), copy / "changed")


def test_a_new_threshold_changes_the_fingerprint_but_not_the_cache_key(detector, tmp_path):
    strict = detector.bundle.copy_to(tmp_path / "strict", note="", calibration=Calibration(threshold=1))
    other, caption = Detector.load(strict.path, precision="fp32"), detector.read_caption("words")
    assert other.bundle.id.fingerprint != detector.bundle.id.fingerprint
    assert other.cache_key("ab", caption) == detector.cache_key("ab", caption)
    assert other.detect(jpeg(1)).flagged is False


def test_the_cache_key_tells_apart_whatever_changes_the_evidence(detector, bundle_dir):
    keys = [
        detector.cache_key("ab", detector.read_caption("words")),
        detector.cache_key("cd", detector.read_caption("words")),
        detector.cache_key("ab", detector.read_caption("other")),
        detector.cache_key("ab", detector.read_caption("words", "de")),
        Detector.load(bundle_dir, device="cpu", precision="int8").cache_key("ab", detector.read_caption("words")),
    ]
    assert len(set(keys)) == len(keys)


def test_a_bundle_is_never_overwritten(detector, copy):
    with pytest.raises(UfaformerError, match="already holds"):
        detector.bundle.copy_to(copy, note="")


def test_a_folder_with_a_readme_of_its_own_is_left_alone(detector, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(UfaformerError, match="README"):
        detector.bundle.copy_to(tmp_path, note="")
    assert (tmp_path / "README.md").read_text() == "mine"


def test_a_card_saved_by_windows_still_travels(copy, tmp_path):
    (copy / "README.md").write_bytes("Kärkkäinen and Joo".encode("cp1252"))
    assert "and Joo" in Bundle.open(copy).copy_to(tmp_path / "next", note="").card


def test_compact_weights_are_within_half_a_step(detector, tmp_path):
    original, restored = load_network(detector.bundle), load_network(detector.bundle)
    save_weights(original, tmp_path / WEIGHTS, compact=True)
    read_weights(restored, tmp_path / WEIGHTS)
    for before, after in zip(original.parameters(), restored.parameters(), strict=True):
        assert (before - after).abs().max() <= before.abs().max() / 253


def test_the_starter_is_small_and_claims_no_text_swap():
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 40e6
    finding = Detector.load("starter").detect(jpeg(1), "The mayor lost the vote")
    assert finding.types.text_swap is None
    assert finding.types.text_attribute is not None
    assert finding.images[0].sha256 == hashlib.sha256(jpeg(1)).hexdigest()
