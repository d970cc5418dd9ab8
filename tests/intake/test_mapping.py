import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from ufaformer.errors import InputError
from ufaformer.postfile import read_rows
from ufaformer.references import read_local
from ufaformer_worker.mapping import Mapper, MappingSettings
from ufaformer_worker.mapping.markup import visible_text


def mapped(record, key=None, **options):
    value = record if record is None or isinstance(record, bytes) else json.dumps(record).encode()
    return Mapper(MappingSettings(**options)).map(value, key)


def outline(result):
    """The id, and then the reason's code or the number of images."""
    return result.post_id, result.reason.code if result.reason else len(result.post.image_refs)


@pytest.mark.parametrize(
    ("record", "status", "expected"),
    [
        ({"id": 1, "image": "a"}, None, (1, 1)),
        (b'\xef\xbb\xbf{"id": "1", "image": null, "images": ["a", null]}', None, ("1", 2)),
        ({"id": 1, "text": "words", "image": ""}, "not_applicable", (1, "no_image")),
        ({"id": 1, "deleted": True}, "retracted", (1, "deleted")),
        (None, "retracted", ("key", "deleted")),
        (b"", "failed", (None, "invalid_json")),
        (b"\xff\xd8", "failed", (None, "invalid_json")),
        (b'{"id": ' + b"9" * 5000 + b"}", "failed", (None, "invalid_json")),
        ([], "failed", (None, "invalid_post")),
        ({"image": "a"}, "failed", (None, "invalid_post")),
        ({"id": "x" * 3000, "image": "a"}, "failed", (None, "invalid_post")),
        ({"id": 1, "text": 5, "image": "a"}, "failed", (1, "invalid_post")),
        ({"id": 1, "images": ["a"] * 33}, "failed", (1, "too_many_images")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_each_kind_of_record_has_its_status(record, status, expected):
    result = mapped(record, b"key")
    assert (result.status, outline(result)) == (status, expected)


def test_a_tombstone_without_a_key_retracts_nothing():
    assert outline(mapped(None)) == (None, "not_a_post")


def test_fields_are_mapped_and_passed_through():
    options = {
        "id_field": "post.uid",
        "text_field": "post.body",
        "image_field": "media[?kind == 'photo'].key",
        "language_field": "langs",
        "deleted_field": "op == 'remove'",
        "post_filter": "type == 'post'",
        "url_template": "https://cdn.example/{user.id}/{image}?size=full",
        "text_is_html": True,
        "pass_field": {"author": "user", "absent": "nothing"},
    }
    record = {
        "type": "post",
        "image": "an avatar",
        "post": {"uid": 7, "body": "<b>Hi</b>"},
        "langs": ["en", "de"],
        "user": {"id": 3, "name": "half \ud83d", "rank": float("nan")},
        "media": [{"kind": "photo", "key": "2026/a b?#%@.jpg"}, {"kind": "video", "key": "v"}],
    }
    result = mapped(record, **options)
    assert (result.post.id, result.post.text, result.post.language) == (7, "Hi", "en,de")
    assert result.post.image_refs == ["https://cdn.example/3/2026/a%20b%3F%23%25%40.jpg?size=full"]
    assert result.fields == {"author": {"id": 3, "name": "half \ufffd", "rank": None}, "absent": None}
    assert outline(mapped(record | {"op": "remove"}, **options)) == (7, "deleted")
    assert outline(mapped(record | {"type": "like"}, **options)) == (None, "not_a_post")
    assert outline(mapped(record | {"user": {}}, **options)) == (7, "invalid_post")


def mapped_row(tmp_path, content, **options):
    (tmp_path / "posts.csv").write_text(content)
    (row,) = read_rows(tmp_path / "posts.csv")
    return Mapper(MappingSettings(**options)).map(row.data)


@pytest.mark.parametrize("options", [{}, {"deleted_field": "Deleted"}])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [("f N NULL \\N 0.0 False ", 1), ("t Y TRUE 1 1.0", "deleted"), ("FALSCH 2 2026-03-01", "invalid_post")],
)
def test_only_a_clear_yes_retracts_a_post(tmp_path, cells, expected, options):
    for cell in cells.split(" "):
        assert outline(mapped_row(tmp_path, f"id,image,Deleted\n1,a.jpg,{cell}\n", **options)) == ("1", expected)


def test_an_expression_can_name_a_column_as_its_header_spells_it(tmp_path):
    options = {"id_field": '"Post ID"', "text_field": "Text", "image_field": "Image", "pass_field": {"a": "Language"}}
    result = mapped_row(tmp_path, "Post ID,Text,Image,Language\n1,hi,a.jpg,en\n", **options)
    assert (result.post_id, result.post.text, result.post.image_refs) == ("1", "hi", ["a.jpg"])
    assert result.fields == {"a": "en"}
    assert mapped({"id": 1, "Text": "own", "text": "other", "image": "a"}, text_field="Text").post.text == "own"


@pytest.mark.parametrize("options", [{}, {"url_template": "https://cdn.example/{image}"}])
def test_a_bad_entry_among_images_fails_alone(options):
    good, bad = mapped({"id": 1, "images": ["a.jpg", {"url": "b"}]}, **options).post.image_refs
    assert good.endswith("a.jpg")
    with pytest.raises(InputError, match="gives no URL"):
        read_local(bad, None)
    assert outline(mapped({"id": 1, "images": [{"url": "b"}]}, **options)) == (1, "invalid_post")


def test_a_value_cannot_climb_out_of_its_template():
    template = "s3://photos/public/{image}"
    assert mapped({"id": 1, "image": "a b.jpg"}, url_template=template).post.image == "s3://photos/public/a b.jpg"
    assert mapped({"id": 1, "image": "../private/a.jpg"}, url_template=template).status == "failed"


@pytest.mark.parametrize(
    "options",
    [
        {"id_field": "post-id"},
        {"text_field": "lower(text)"},
        {"pass_field": {"a": "b["}},
        {"url_template": "https://{host}/a.jpg"},
        {"url_template": "https://cdn.example{image}"},
        {"url_template": "https://cdn.example/{image"},
    ],
)
def test_a_mistake_in_the_mapping_is_found_before_any_record(options):
    with pytest.raises(ValidationError):
        MappingSettings(**options)


def test_an_expression_that_fails_does_not_quote_the_record():
    reason = mapped({"id": 1, "text": "secret"}, text_field="join(' ', text)").reason
    assert reason.message == "the record has a value of the wrong type for join(' ', text)"


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<p>One &amp; two<br />three</p><p>1 &lt; 2 &#x1F600;</p>", "One & two\nthree\n\n1 < 2 😀"),
        ('<a href="/t?a>b" class="hashtag">#<span>vote</span></a>', "#vote"),
        ('<span class="invisible">https://</span><span class="ellipsis">a.example/b</span>', "a.example/b"),
        ("&lt;p&gt;typed&lt;/p&gt; &amp;amp; a < b <3", "<p>typed</p> &amp; a < b <3"),
    ],
)
def test_html_becomes_the_text_that_a_reader_sees(markup, text):
    assert visible_text(markup) == text


def test_the_bluesky_preset_builds_urls_and_retracts_under_the_same_id():
    embed = {"images": [{"image": {"ref": {"$link": "one"}}}, {"image": {"cid": "two"}}]}
    commit = {"collection": "app.bsky.feed.post", "rkey": "k", "operation": "create"}
    event = {"did": "did:plc:me", "kind": "commit", "commit": commit | {"record": {"text": "Hi", "embed": embed}}}
    result = mapped(event, preset="bluesky")
    cdn = "https://cdn.bsky.app/img/feed_fullsize/plain/did:plc:me"
    assert result.post.image_refs == [f"{cdn}/one@jpeg", f"{cdn}/two@jpeg"]
    deleted = mapped(event | {"commit": commit | {"operation": "delete"}}, preset="bluesky")
    assert (deleted.status, deleted.post_id) == ("retracted", "at://did:plc:me/app.bsky.feed.post/k")
    assert result.post_id == deleted.post_id


def test_expressions_reach_into_a_mastodon_payload():
    media = [{"type": "image", "url": None, "remote_url": "https://a.example/1"}, {"type": "image", "url": None}]
    status = {"id": "9", "content": "<p>Hi</p>", "account": {"acct": "me"}, "media_attachments": media}
    event = {"event": "update", "payload": json.dumps(status)}
    result = mapped(event, preset="mastodon", pass_field={"author": "payload.account.acct"})
    assert (result.post.text, result.post.image_refs) == ("Hi", ["https://a.example/1", ""])
    assert result.fields == {"author": "me"}
    assert outline(mapped(event | {"event": "notification"}, preset="mastodon")) == (None, "not_a_post")


@pytest.mark.parametrize("preset", ["bluesky", "mastodon"])
def test_the_wrong_preset_fails_rather_than_skipping_every_post(preset):
    assert mapped({"id": 1, "image": "a"}, preset=preset).status == "failed"


URI = "at://did:plc:exampleexampleexample234/app.bsky.feed.post/rkey"
EVENTS = {
    "bluesky": [
        *[(f"{URI}1", 1), (f"{URI}2", 1), (f"{URI}3", "no_image"), (f"{URI}4", "no_image"), (f"{URI}1", "deleted")],
        *[(None, "not_a_post"), (None, "not_a_post"), (f"{URI}7", 2), (f"{URI}9", 5), (f"{URI}2", 1)],
    ],
    "mastodon": [("1001", 2), ("1001", 2), ("1001", 2), ("1001", "deleted"), ("1001", 2), ("1003", 1)],
}


@pytest.mark.parametrize("preset", EVENTS)
def test_every_event_shape_of_a_network_is_understood(shared_data, preset):
    [path] = (shared_data / "events").glob(f"{preset}*.json")
    cases = json.loads(path.read_bytes())
    assert [outline(mapped(case["event"], preset=preset)) for case in cases] == EVENTS[preset]


KEYS = "id text image images language base64 kind did commit payload event record embed reblog media_attachments"
LEAVES = st.none() | st.booleans() | st.integers() | st.sampled_from(["", "a\ud83d", "update", "delete", "{}"])
OBJECTS = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS.split()), inner), max_leaves=6
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.dictionaries(st.sampled_from(KEYS.split()), OBJECTS, max_size=5), st.sampled_from([None, "bluesky", "mastodon"])
)
def test_any_record_gives_a_post_or_a_reason(record, preset):
    if preset == "bluesky":
        record = {
            "kind": "commit",
            "did": "d",
            "commit": {"collection": "app.bsky.feed.post", "rkey": "k", "record": record},
        }
    result = mapped(record, preset=preset)
    assert (result.post or result.reason).model_dump_json()
