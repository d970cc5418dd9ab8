import json
import subprocess
import sys

import pytest
from PIL import Image

from ufaformer.cli import main
from ufaformer_schemas import Label, Post
from ufaformer_trainer.forge.export import split
from ufaformer_trainer.forge.sources import read_sources


def forge(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["forge", *map(str, arguments)])
    return stop.value.code


def labelled(path):
    """The rows of a file, each checked against its image and caption."""
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    for row in rows:
        post, label = Post.model_validate(row), Label.model_validate(row)
        with Image.open(path.parent / post.image) as image:
            assert all(x2 <= image.width and y2 <= image.height for _, _, x2, y2 in label.boxes)
        assert all(at < len(post.text.split()) for at in label.words)
        assert bool(label.boxes) == ("face" in label.fake_cls)
        assert bool(label.words) == ("text" in label.fake_cls)
    return rows


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_command_writes_dgm4_files_with_no_caption_in_both(captioned, tmp_path, capsys):
    output = tmp_path / "forged"
    assert forge(captioned, "--output", output, "--count", 12, "--val-share", 0.5) == 0
    train, val = labelled(output / "train.jsonl"), labelled(output / "val.jsonl")
    assert sum(row["fake_cls"] == "orig" for row in train + val) == 12
    assert f"train.jsonl: {len(train)} rows" in capsys.readouterr().out
    trained, held_out = ({row["text"] for row in rows if "attribute" not in row["fake_cls"]} for rows in (train, val))
    assert len(trained) == len(held_out) == 2
    assert trained.isdisjoint(held_out)


def test_the_seed_decides_every_byte(photos, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert forge(photos, "--output", tmp_path / name, "--seed", seed) == 0
    assert files(tmp_path / "a") == files(tmp_path / "b") != files(tmp_path / "c")


@pytest.mark.parametrize("seed", range(5))
def test_a_person_or_photo_stays_on_one_side_of_the_split(posts, seed):
    path = posts(
        {"image": "0.png", "person": "ann"},
        {"image": "1.png", "text": "One caption"},
        {"image": "2.png", "person": "ann"},
        {"image": "1.png", "text": "Another caption"},
    )
    sides = [{source.image for source in side} for side in split(read_sources(path), 0.5, seed)]
    assert sorted(sides, key=len) == [{"1.png"}, {"0.png", "2.png"}]


def test_existing_files_are_never_overwritten(photos, capsys):
    before = files(photos)
    assert forge(photos, "--output", photos) == 1
    assert "not an empty folder" in capsys.readouterr().err
    assert files(photos) == before


def test_data_with_no_forgery_in_it_is_an_error_and_leaves_no_files(photos, tmp_path, capsys):
    assert forge(photos, "--output", tmp_path / "forged", "--kinds", "text_swap") == 1
    assert "could be forged as text_swap" in capsys.readouterr().err
    assert not files(tmp_path / "forged")


def test_real_photos_are_forged_with_the_real_detector(shared_data, tmp_path):
    photos, detector = shared_data / "open/london/photos.jsonl", shared_data / "yunet"
    assert forge(photos, "--output", tmp_path, "--count", 30, "--face-detector", detector) == 0
    assert sum(row["fake_cls"] != "orig" for row in labelled(tmp_path / "train.jsonl")) >= 25


def test_the_demos_samples_are_written_without_torch(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "ufaformer_trainer.forge.samples", str(tmp_path)]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "torch" not in result.stderr
    assert result.stdout.strip() == str(tmp_path / "demo.jsonl")
    classes = [row["fake_cls"] for row in labelled(tmp_path / "demo.jsonl")]
    assert classes == ["orig", "face_swap", "text_attribute", "face_swap&text_attribute"] * 2
