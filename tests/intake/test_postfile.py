import json
import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ufaformer.errors import InputError, UfaformerError
from ufaformer.postfile import parse, read_rows, source
from ufaformer_schemas import Label, Post

POSTS = [
    {"id": "007", "text": 'Café; "open", at last', "image": "a.jpg"},
    {"id": "p2", "text": "two\nlines", "image": "b.jpg"},
    {"id": "p3", "image": "c.jpg"},
]
LINES = "".join(json.dumps(post, ensure_ascii=False) + "\n" for post in POSTS)
CSV = 'id,text,image\n007,"Café; ""open"", at last",a.jpg\np2,"two\nlines",b.jpg\np3,,c.jpg\n'
SEMICOLONS = 'id;text;image\n007;"Café; ""open"", at last";a.jpg\np2;"two\nlines";b.jpg\np3;;c.jpg\n'
FORMS = {
    "lines.jsonl": LINES,
    "lines.json": LINES,
    "lines": LINES,
    "spaced.jsonl": "\n" + LINES.replace("}\n", "}\n \n").rstrip(),
    "joined.jsonl": LINES.replace("}\n{", "}\n\ufeff{"),
    "array.json": json.dumps(POSTS),
    "array.jsonl": json.dumps(POSTS, indent=2),
    "trailing-comma.json": "[\n" + LINES.replace("}\n", "},\n") + "]",
    "jq.json": "\n".join(json.dumps(post, indent=2) for post in POSTS),
    "commas.csv": CSV,
    "commas.txt": CSV,
    "semicolons.csv": SEMICOLONS,
    "excel.csv": "sep=;\n" + SEMICOLONS + ";;\n;;\n",
    "titled.csv": "Posts to check, January\n\n" + CSV.replace("id,text,image", "ID, Text ,IMAGE"),
    "padded.csv": "Posts to check,,\nExported,January,\n,,\n" + CSV,
    "joined.csv": CSV.replace("p3", "\ufeffid,text,image\np3"),
    "tabs.tsv": 'id\ttext\timage\n007\tCafé; "open", at last\ta.jpg\np2\t"two\nlines"\tb.jpg\np3\t\tc.jpg\n',
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="posts.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_rows(tmp_path / name))

    return read


def outline(rows):
    return [(row.line, row.data.reason.code if isinstance(row.data, InputError) else row.data["id"]) for row in rows]


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_file_gives_the_same_posts(read, name):
    for text in (FORMS[name], "\ufeff" + FORMS[name].replace("\n", "\r\n"), FORMS[name].replace("\n", "\r")):
        assert [row.data for row in read(text, name)] == POSTS


@pytest.mark.parametrize("content", ["", "\ufeff\n\n", "[]", "[\n]\n", "id,text,image\n"])
def test_a_file_without_posts_gives_no_rows(read, content):
    assert read(content, "posts") == []


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.jsonl",
            b'{"id":\n\n{"id": 2}\n[1]\n{"id": "\xe9"}\n{"id": 5}',
            [(1, "invalid_json"), (3, 2), (4, "invalid_post"), (5, "invalid_post"), (6, 5)],
        ),
        (
            "a.json",
            '[\n {"id": 1},\n {"id": "x},\n {"id": 3},\n 4\n]',
            [(2, 1), (3, "invalid_json"), (4, 3), (5, "invalid_post")],
        ),
        ("a.json", '[\n {\n  "id": 1,\n  "a": [\n   {}\n  ]\n {\n  "id": 2\n }\n]', [(2, "invalid_json"), (7, 2)]),
        ("a.json", '[{"id": 1}, {"id": 2}', [(1, 1), (1, 2), (1, "invalid_json")]),
        ("a.json", '[{"id": 1}, {"id": 2, "te', [(1, 1), (1, "invalid_json")]),
        ("a.csv", 'id,text\n1,"open\n2,b\n3,"c"\n', [(2, "invalid_post"), (3, "2"), (4, "3")]),
        ("a.csv", "id,text,image\n1;a;b\n2,b\0\n", [(2, "invalid_post"), (3, "2")]),
        ("a.csv", 'id,text\n1,"open\n2,b', [(2, "invalid_post"), (3, "2")]),
        (
            "a.csv",
            b"id,text\n1,a,b\n2,caf\xe9\n1.23457E+17,c\n4,d\n",
            [(2, "invalid_post"), (3, "invalid_post"), (4, "invalid_post"), (5, "4")],
        ),
    ],
)
def test_a_bad_row_names_its_line_and_fails_alone(read, name, content, expected):
    assert outline(read(content, name)) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV.encode("utf-16"), "UTF-16"),
        (b"PK\x03\x04", "workbook"),
        (b"\x1f\x8b\x08", "compressed"),
        ("Just some words\n", "header"),
        ("id,text,Text\n", "more than one column is named text"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(read, content, cause):
    with pytest.raises(UfaformerError, match=cause):
        read(content)


def test_a_missing_file_says_so(tmp_path):
    with pytest.raises(UfaformerError, match=r"gone\.csv: No such file"):
        next(read_rows(tmp_path / "gone.csv"))


def test_a_pipe_can_be_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(CSV.encode(),), daemon=True).start()
    assert [row.data for row in read_rows(pipe)] == POSTS


def test_columns_of_the_users_own_keep_their_names(read):
    assert read("Uid;Photo URL\n1;a.jpg\n")[0].data == {"Uid": "1", "Photo URL": "a.jpg"}


@pytest.mark.parametrize("title", ["", "Posts, January\n\n", "Posts,,,\nExported,January,,\n,,,\n"])
@pytest.mark.parametrize("first", ["uid", "id"])
@pytest.mark.parametrize(
    "row", ["text,hello,", "image,Text,b.jpg", "text,,", "text,id,b.jpg", 'x,"a\nimage\nb",', "a|text"]
)
def test_a_cell_that_is_a_known_name_does_not_make_its_row_the_header(read, title, first, row):
    rows = read(f"{title}{first},kind,body,url\n1,photo,hi,a.jpg\n2,{row}\n3,photo,yo,c.jpg\n")
    assert [row.data[first] for row in rows] == ["1", "2", "3"]


def test_a_title_is_passed_over_when_the_last_column_is_empty(read):
    assert outline(read("Posts,January,\nid,text,Notes\n1,a,\n2,b,\n")) == [(3, "1"), (4, "2")]


def test_a_cell_can_hold_an_inline_image(read):
    uri = "data:image/png;base64," + "A" * 300_000
    assert parse(Post, read(f'id,images\n1,"{uri}"\n')[0].data).image_refs == [uri]


@pytest.mark.parametrize(
    "form", ['["{}", "{}"]', "['{}', '{}']", "{}, {}", "{},{}", "{};{}", "{}|{}", "{}\n{}", "{} {}"]
)
@pytest.mark.parametrize("images", [["my photo.jpg", "b.JPEG"], ["https://h/w_1,h_2/a", "https://h/b?x=1;y=2"]])
def test_a_cell_can_list_images(read, form, images):
    cell = form.format(*images).replace('"', '""')
    assert read(f'id,images\n1,"{cell}"\n')[0].data["images"] == images


def test_verdicts_and_labels_are_read_as_reviewers_type_them(read):
    rows = read("Id;Manipulated\n1;TRUE\n2; yes \n3;1\n4;False\n5;N\n6;0\n7;\n")
    assert [parse(Label, row.data).verdict for row in rows] == [True] * 3 + [False] * 3 + [None]
    rows = read('Fake Cls,fake_image_box,fake_text_pos\nText Swap & face_swap,"[1, 2, 3.5, 4]",0 2\norig,[],[]\n')
    fake, real = (parse(Label, row.data) for row in rows)
    assert (fake.fake_cls, fake.boxes, fake.words) == ("face_swap&text_swap", ((1, 2, 3.5, 4),), {0, 2})
    assert (real.verdict, real.boxes, real.words) == (False, (), set())


def test_a_validation_error_names_the_field_but_not_its_content():
    with pytest.raises(InputError, match="text: Input should be a valid string") as caught:
        parse(Post, {"id": 1, "text": ["secret"], "image": {"secret": 1}})
    assert "secret" not in str(caught.value)


VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), st.lists, max_leaves=4)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.fixed_dictionaries({"id": VALUES}), max_size=8), st.integers(16, 40), st.sampled_from([None, 1]))
def test_rows_and_lines_do_not_depend_on_where_blocks_end(tmp_path_factory, posts, block, indent):
    path = tmp_path_factory.getbasetemp() / "blocks.json"
    path.write_text(text := json.dumps(posts, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "_BLOCK", block)
        rows = list(read_rows(path))
    assert [row.data for row in rows] == posts
    if indent:
        assert [row.line for row in rows] == [n for n, line in enumerate(text.split("\n"), 1) if line == " {"]
