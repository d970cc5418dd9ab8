import base64
import io
import json
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support.hosts import Host, reply
from tests.support.photos import jpeg
from tests.support.pipelines import inline, post
from ufaformer.bundle import Bundle
from ufaformer_trainer.sources import LabelledFile

MARKUP = '</p><script>window.ran = 1</script><img src=x onerror="window.ran = 1"> &amp; {{ 7 * 7 }}'


@pytest.fixture
def view(command, write, open_page, bundle_dir, tmp_path):
    """view(posts, edit) scans the posts, lets `edit` change the list of reports, and opens their page."""

    def view(posts, edit=lambda reports: reports, *flags, model=bundle_dir):
        status, output, errors = command("scan", write(posts), "--model", model, *flags)
        assert status == 0, errors
        reports = write(edit([json.loads(line) for line in output.splitlines()]), "reports.jsonl")
        status, _, errors = command("view", reports, "--posts", "posts.jsonl", "--output", "page.html", *flags)
        assert status == 0, errors
        return open_page(tmp_path / "page.html")

    return view


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_order(reports):
    return [report | {"score": report["score"] and 0.9 - n / 100} for n, report in enumerate(reports)]


def exported(page, path):
    with page.expect_download() as download:
        page.keyboard.press("e")
    download.value.save_as(path)
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_keyboard_verdicts_export_a_file_that_training_reads_anywhere(view, tmp_path):
    Path("local.jpg").write_bytes(jpeg(0))
    with Host() as host:
        url = host.add(reply(jpeg(2))) + "?signature=secret"
        posts = [
            post(0, id=2**63 + 1, image="local.jpg"),
            post(1, text='"é" 😀\n'),
            post(2, image=url),
            post(3),
            post(4),
        ]
        page = view(posts, in_order, "--allow-host", "127.0.0.1")
    for key in "maaumjau":
        page.keyboard.press(key)
    page.reload()
    assert page.locator("#count").inner_text() == "3"
    rows = exported(page, tmp_path / "elsewhere" / "verdicts.jsonl")
    assert [(row["id"], row["manipulated"]) for row in rows] == [(2**63 + 1, True), ("p1", False), ("p2", True)]
    assert [Path(row["image"]).read_bytes() for row in rows] == [jpeg(0), jpeg(1), jpeg(2)]
    read = LabelledFile(tmp_path / "elsewhere" / "verdicts.jsonl").rows
    assert [(row.post.text, row.label.verdict) for row in read][1:] == [('"é" 😀\n', False), (posts[2]["text"], True)]
    assert "secret" not in Path("page.html").read_text()


def test_boxes_sit_on_the_faces_of_rotated_photos_and_metadata_is_left_behind(view):
    upright, box, posts = Image.new("RGB", (600, 900), "black"), (60, 120, 240, 360), []
    upright.paste((0, 255, 0), box)
    for orientation in range(1, 9):
        exif, file = Image.Exif(), io.BytesIO()
        exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
        upright.info["exif"] = exif.tobytes()
        stored = ImageOps.exif_transpose(upright.copy())  # the inverse of what a viewer will do
        exif[0x0112], exif[0x010E] = orientation, "private place"
        stored.save(file, "JPEG", exif=exif, comment="private place")
        posts.append(post(orientation, image=inline(file.getvalue())))

    def boxed(reports):
        return [r | {"images": [r["images"][0] | {"faces": [{"box": box, "score": 0.9}]}]} for r in reports]

    figures = view(posts, boxed).locator("figure").all()
    assert len(figures) == 8
    for figure in figures:
        pixels = np.asarray(Image.open(io.BytesIO(figure.screenshot())).convert("RGB"), int)
        face = np.argwhere((pixels[..., 1] > 200) & (pixels[..., 0] < 60))
        line = np.argwhere((np.abs(pixels - (0xFF, 0x7A, 0x2F)) < 12).all(axis=2))
        assert np.abs([face.min(0) - line.min(0), face.max(0) - line.max(0)]).max() <= 4
        assert b"private" not in base64.b64decode(figure.locator("img").first.get_attribute("src").partition(",")[2])


def test_markup_stays_text_and_marks_land_on_their_words(view):
    word = {"text": "lost", "start": 2, "end": 6, "score": 0.8}
    word |= {"start_utf8": 5, "end_utf8": 9, "start_utf16": 3, "end_utf16": 7}
    page = view([post(0, id=MARKUP, text=f"😀 lost {MARKUP}")], lambda reports: [reports[0] | {"words": [word]}])
    assert page.locator(".caption").text_content() == f"😀 lost {MARKUP}"
    assert (page.locator("mark").all_inner_texts(), page.locator(".id").text_content()) == (["lost"], MARKUP)
    assert page.evaluate("window.ran") is None
    page.locator("button[value=true]").click()
    assert exported(page, "verdicts.jsonl")[0]["id"] == MARKUP


def test_what_was_not_checked_is_stated(view, bundle_dir, tmp_path):
    narrow = Bundle.open(bundle_dir).copy_to(tmp_path / "narrow", note="", heads=["face_swap", "faces"])
    album = post(2, image=None, images=[inline(jpeg(2)), "gone.jpg"])
    page = view([post(0, image=None), post(1, image="gone.jpg"), album, post(3)], in_order, model=narrow.path)
    partial, whole, failed, bare = page.locator("article").all_text_contents()
    assert "Partly checked: cannot read gone.jpg" in partial
    assert "Not checked: face attribute, text swap, text attribute, which words." in whole
    assert "Not checked: cannot read gone.jpg" in failed
    assert "Not checked: the post has no image" in bare
    assert "Below threshold" not in failed + bare
    assert page.locator(".verdicts").count() == 1
    assert "fake" not in page.locator("body").text_content().lower()


@pytest.mark.parametrize("from_topic", [False, True])
def test_posts_that_share_an_id_each_get_their_own_report(view, from_topic):
    posts = [
        post(0, id=7, text="one"),
        post(1, id=7, text="one"),
        post(0, id=7, text="two"),
        post(0, id=7, text="three"),
    ]

    def edit(reports):
        moved = [r | {"report_id": str(n), "source": {"topic": "t", "offset": n}} for n, r in enumerate(reports)]
        return in_order((moved if from_topic else reports)[::-1])

    page = view(posts, edit)
    rows = [json.loads(card.get_attribute("data-export") + "}") for card in page.locator("article").all()]
    shown = [(row["text"], Path(row["image"]).read_bytes()) for row in rows]
    assert shown == [("three", jpeg(0)), ("two", jpeg(0)), ("one", jpeg(1)), ("one", jpeg(0))]


def test_repeated_deleted_and_unreadable_reports_are_counted_not_shown(view):
    def edit(reports):
        deletion = reports[1] | {"report_id": "gone", "status": "retracted", "score": None}
        return [*reports, deletion, reports[1], "{", reports[0] | {"report_id": "stray", "post_id": "unknown"}]

    page = view([post(0), post(1)], edit)
    assert page.locator(".id").all_inner_texts() == ["p0", "unknown"]
    assert "was not found" in page.locator("article").last.text_content()
    assert "2 deleted by their authors, 1 repeated, 1 unreadable" in page.locator("#left-out").inner_text()


def test_no_box_is_drawn_on_an_image_that_changed_after_scoring(view):
    Path("photo.jpg").write_bytes(jpeg(0))

    def edit(reports):
        Path("photo.jpg").write_bytes(jpeg(1))
        reports[0]["images"][0]["faces"] = [{"box": [1, 1, 30, 30], "score": 0.9}]
        return reports

    page = view([post(0, image="photo.jpg")], edit)
    assert page.locator("rect").count() == 0
    assert "not all the ones that were scored" in page.locator("article").text_content()


def test_two_thousand_posts_stay_responsive(view, write):
    Path("photo.jpg").write_bytes(jpeg(0))

    def multiply(reports):
        write([post(0, id=n, image="photo.jpg") for n in range(2100)])
        return [reports[0] | {"post_id": n, "report_id": str(n), "score": n / 2100} for n in range(2100)]

    page = view([post(0, image="photo.jpg")], multiply)
    assert (page.locator("article").count(), page.locator(".id").first.inner_text()) == (2000, "2099")
    assert "100 ranked lower" in page.locator("#left-out").inner_text()
    page.locator("article").nth(1950).click()
    waits = []
    for _ in range(20):
        started = time.monotonic()
        page.keyboard.press("m")
        page.evaluate("new Promise(requestAnimationFrame)")
        waits.append(time.monotonic() - started)
    assert [row["id"] for row in exported(page, "verdicts.jsonl")] == list(range(149, 129, -1))
    assert np.median(waits) < 1


def test_the_evaluation_page_has_plots_tables_and_the_worst_mistakes(
    command, write, open_page, labelled, bundle_dir, other_bundle, tmp_path
):
    ranked = sorted(labelled, key=lambda row: row["expected"])
    lowest = ranked[0] | {"id": MARKUP, "manipulated": True, "fake_cls": "face_swap", "fake_image_box": [5, 5, 40, 40]}
    posts = write([row | {"site": MARKUP} for row in [lowest, *ranked[1:]]])
    flags = "--model", bundle_dir, "--baseline", other_bundle, "--gate", "auc", "--pass-field.site", "site"
    status, output, _ = command("evaluate", posts, *flags, "--json", "--html", "page.html")
    page = open_page(tmp_path / "page.html")
    assert (status, page.locator("#gate").inner_text()) == (0, "No regression")
    assert page.locator(".tiles b").first.inner_text() == f"{100 * json.loads(output)['auc']:.2f}"
    assert [plot.locator("polyline").count() for plot in page.locator(".plot").all()] == [2, 2, 2]
    worst_miss = page.locator(".cards").last.locator("article").first
    assert (worst_miss.locator(".id").text_content(), worst_miss.locator("rect.labelled").count()) == (MARKUP, 1)
    assert MARKUP[:40] in page.locator("table").nth(6).text_content()
    assert page.evaluate("window.ran") is None
