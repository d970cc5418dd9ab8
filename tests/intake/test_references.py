import base64
import os
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ufaformer.errors import InputError
from ufaformer.postfile import parse, read_rows
from ufaformer.references import read_local
from ufaformer_schemas import InlineImage, Post


def refusal(ref, base=None):
    with pytest.raises(InputError) as caught:
        read_local(ref, base)
    return caught.value.reason


@settings(derandomize=True)
@given(st.binary(min_size=1, max_size=200))
def test_every_spelling_of_base64_gives_the_same_bytes(data):
    standard, url_safe = base64.b64encode(data).decode(), base64.urlsafe_b64encode(data).decode()
    wrapped = base64.encodebytes(data).decode()
    for text in (standard, url_safe, standard.rstrip("="), url_safe.rstrip("="), wrapped.replace("\n", "\r\n")):
        assert read_local(InlineImage(base64=text), None) == data
        assert read_local(f"data:image/jpeg;base64,{text}", None) == data
        assert read_local(InlineImage(base64=f"DATA:image/png;BASE64,{quote(text)}"), None) == data
    assert read_local(f"data:image/png,{quote(data)}", None) == data


@pytest.mark.parametrize("text", ["QUJD*REVG", "QUJDR", "QQ==QUJD", "QUJDé", "b'QUJD'"])
def test_damaged_base64_is_refused_rather_than_guessed_at(text):
    assert refusal(InlineImage(base64=text)).code == "invalid_base64"


def test_paths_are_read_from_files_but_refused_from_topics(tmp_path):
    path = tmp_path / "my photos" / "a#1.jpg"
    path.parent.mkdir()
    path.write_bytes(b"photo")
    for ref in ("my photos/a#1.jpg", "my photos\\a#1.jpg", " ./my photos/a#1.jpg ", str(path), path.as_uri()):
        assert read_local(ref, tmp_path) == b"photo"
        assert refusal(ref).code == "image_refused"


def test_a_missing_file_is_named(tmp_path):
    assert refusal("gone.jpg", tmp_path).message == "cannot read gone.jpg: No such file or directory"


def test_a_folder_a_pipe_or_a_null_byte_fails_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert {refusal(ref, tmp_path).code for ref in (".", "pipe", "a\0b")} == {"image_not_found"}


def test_base64_given_as_a_path_stays_out_of_the_message(tmp_path):
    message = refusal("QUJD" * 500, tmp_path).message
    assert "QUJD" not in message
    assert '{"base64"' in message


def test_the_released_dgm4_layout_needs_no_flag(tmp_path, monkeypatch):
    for folder in ("metadata", "origin"):
        (tmp_path / "DGM4" / folder).mkdir(parents=True)
    (tmp_path / "DGM4/origin/1.jpg").write_bytes(b"photo")
    monkeypatch.chdir(tmp_path / "DGM4/metadata")
    assert read_local("DGM4/origin/1.jpg", type(tmp_path)()) == b"photo"


def test_a_real_dgm4_file_finds_its_images(shared_data):
    path = shared_data / "research/dgm4/sample/DGM4/metadata/test.json"
    starts = [read_local(parse(Post, row.data).image_refs[0], path.parent)[:2] for row in read_rows(path)]
    assert starts == [b"\xff\xd8"] * 3
