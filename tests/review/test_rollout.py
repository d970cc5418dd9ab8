import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.s3 import s3_bucket  # noqa: F401
from ufaformer import releases
from ufaformer.bundle import WEIGHTS, Bundle
from ufaformer.errors import UfaformerError
from ufaformer_worker import rollout


@pytest.fixture(params=["volume", "s3"])
def place(request, tmp_path):
    if request.param == "s3":
        return f"s3://{request.getfixturevalue('s3_bucket')}/models/live"
    return str(tmp_path / "live")


@pytest.fixture
def named(bundle_dir, tmp_path):
    def named(name):
        return Bundle.open(bundle_dir).copy_to(tmp_path / name, note="", name=name, word_threshold=ord(name[0]) / 200)

    return named


def serving(place):
    return Bundle.open(place).id.name


def test_rollback_retraces_promotions_one_at_a_time(command, place, named):
    for bundle in (named("a"), b := named("b"), b, named("c")):
        assert command("promote", bundle.path, "--to", place)[0] == 0
        assert Bundle.open(place).id == bundle.id
    for name in "ba":
        assert command("rollback", place)[0] == 0
        assert serving(place) == name
    status, _, errors = command("rollback", place)
    assert (status, serving(place)) == (1, "a")
    assert "nothing to roll back to" in errors


def test_the_resolved_path_changes_only_with_the_release(place, named):
    rollout.promote(named("a"), place)
    first = releases.resolve(place)
    assert releases.resolve(place) == first
    rollout.promote(named("b"), place)
    assert releases.resolve(place) != first


def test_a_copy_that_arrives_damaged_is_never_switched_to(place, named):
    rollout.promote(named("a"), place)
    bundle = named("b")
    (bundle.path / WEIGHTS).write_bytes(b"cut short after it was opened")
    with pytest.raises(UfaformerError, match="checksum"):
        rollout.promote(bundle, place)
    assert serving(place) == "a"


def test_a_bundle_that_is_whole_but_cannot_load_is_refused(command, named, tmp_path):
    manifest = named("a").path / "manifest.json"
    fields = json.loads(manifest.read_text())
    fields["network"]["image_size"] *= 2
    manifest.write_text(json.dumps(fields))
    assert command("promote", manifest.parent, "--to", tmp_path / "live")[0] == 1
    assert not (tmp_path / "live").exists()


def test_rollback_refuses_a_damaged_bundle_and_promoting_again_repairs_one(named, tmp_path):
    place, a, b = str(tmp_path / "live"), named("a"), named("b")
    rollout.promote(a, place)
    shutil.rmtree(releases.resolve(place))
    rollout.promote(a, place)
    earlier = releases.resolve(place)
    assert (serving(place), len(releases.read_history(place).releases)) == ("a", 1)
    rollout.promote(b, place)
    (earlier / WEIGHTS).write_bytes(b"")
    with pytest.raises(UfaformerError, match="checksum"):
        rollout.rollback(place)
    assert serving(place) == "b"


def test_simultaneous_promotions_to_a_volume_are_all_recorded(named, tmp_path):
    place = str(tmp_path / "live")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(rollout.promote, [named(name) for name in "abcd"], [place] * 4))
    assert sorted(release.name for release in releases.read_history(place).releases) == list("abcd")


def test_a_promotion_to_s3_that_is_overtaken_is_refused(s3_bucket, named, monkeypatch):  # noqa: F811
    place, copy = f"s3://{s3_bucket}", rollout._copy

    def overtake(*arguments):
        monkeypatch.setattr(rollout, "_copy", copy)
        rollout.promote(named("c"), place)
        copy(*arguments)

    rollout.promote(named("a"), place)
    monkeypatch.setattr(rollout, "_copy", overtake)
    with pytest.raises(UfaformerError, match="someone else changed"):
        rollout.promote(named("b"), place)
    assert [release.name for release in releases.read_history(place).releases] == ["a", "c"]


def test_the_wrong_kind_of_folder_is_named(command, place, bundle_dir):
    assert "not a folder that `promote` manages" in command("rollback", place)[2]
    assert "is a bundle" in command("promote", bundle_dir, "--to", bundle_dir)[2]


def test_a_pointer_cannot_name_a_folder_outside(named, tmp_path):
    release, _ = rollout.promote(named("a"), str(tmp_path / "live"))
    pointer = tmp_path / "live" / releases.POINTER
    pointer.write_text(pointer.read_text().replace(release.folder, "../../a"))
    with pytest.raises(UfaformerError, match="damaged"):
        releases.resolve(str(pointer.parent))
