import base64
import json

from tests.support import servers
from tests.support.photos import jpeg


def test_local_images_are_inlined_and_everything_else_is_kept(cli, bootstrap, make_topic, tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg(1))
    rows = [
        {"id": "a.jpg", "text": "half an emoji \ud83d", "image": "a.jpg", "author": {"id": 4}},
        {"id": 2, "images": ["https://images.example/b.jpg", "a.jpg"]},
        {"id": 3, "text": "no picture"},
    ]
    (tmp_path / "posts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    topic = make_topic()
    assert cli("publish", tmp_path / "posts.jsonl", "--topic", topic)[:2] == (
        0,
        f"Published 3 of 3 posts to {topic}.\n",
    )
    rows[0]["image"] = rows[1]["images"][1] = {"base64": base64.b64encode(jpeg(1)).decode()}
    records = servers.read(bootstrap, topic)
    assert [(record.key, json.loads(record.value)) for record in records] == list(
        zip([b"a.jpg", b"2", b"3"], rows, strict=True)
    )


def test_each_bad_line_is_named_and_fails_alone(cli, bootstrap, tmp_path):
    topic = servers.create_topic(bootstrap, **{"max.message.bytes": "20000"})
    (tmp_path / "large.jpg").write_bytes(jpeg(1) + bytes(30_000))
    lines = ['{"id": 1}', "{broken", '{"text": "no id"}', '{"id": 4, "image": "absent.jpg"}']
    lines += ['{"id": 5, "image": "large.jpg"}', '{"id": 6}']
    (tmp_path / "posts.jsonl").write_text("\n".join(lines))
    status, out, err = cli("publish", tmp_path / "posts.jsonl", "--topic", topic)
    causes = {entry["line"]: entry["cause"] for entry in map(json.loads, err.splitlines()[:-1])}
    assert (status, out) == (1, f"Published 2 of 6 posts to {topic}.\n")
    assert sorted(causes) == [2, 3, 4, 5]
    assert "absent.jpg" in causes[4]
    assert "over the topic's limit" in causes[5]
    assert [record.key for record in servers.read(bootstrap, topic)] == [b"1", b"6"]


def test_rows_in_another_shape_go_as_they_are_keyed_by_their_own_id(cli, bootstrap, make_topic, tmp_path):
    rows = [{"post": {"uid": "u1"}, "media": "https://images.example/a.jpg"}, {"post": {"uid": "u2"}, "media": "a.jpg"}]
    (tmp_path / "posts.json").write_text(json.dumps(rows))
    topic = make_topic()
    mapping = "--id-field", "post.uid", "--image-field", "media"
    status, _, err = cli("publish", tmp_path / "posts.json", "--topic", topic, *mapping)
    assert (status, "only from the field image or images" in err) == (1, True)
    assert [(record.key, json.loads(record.value)) for record in servers.read(bootstrap, topic)] == [(b"u1", rows[0])]


def test_only_the_bytes_of_images_reach_the_topic_even_if_truncated(cli, bootstrap, make_topic, tmp_path):
    (tmp_path / "notes.jpg").write_text("private words")
    (tmp_path / "cut.jpg").write_bytes(jpeg(1)[:100])
    (tmp_path / "posts.jsonl").write_text('{"id": 1, "images": ["notes.jpg", "cut.jpg"]}')
    status, _, err = cli("publish", tmp_path / "posts.jsonl", "--topic", topic := make_topic())
    assert (status, "not an image" in err) == (0, True)
    (record,) = servers.read(bootstrap, topic)
    assert [base64.b64decode(image["base64"]) for image in json.loads(record.value)["images"]] == [b"", jpeg(1)[:100]]


def test_a_missing_topic_is_not_created(cli, tmp_path):
    (tmp_path / "posts.jsonl").write_text('{"id": 1}')
    topic = servers.unique("absent")
    for _ in range(2):
        status, _, err = cli("publish", tmp_path / "posts.jsonl", "--topic", topic)
        assert (status, err.count("\n"), f"topic {topic} does not exist" in err) == (1, 1, True)
