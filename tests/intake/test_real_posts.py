"""What real posts look like, each with its right result through the Python API, `scan` and a real stream."""

import base64
import json
import subprocess
import sys
from dataclasses import dataclass, field

import numpy as np
import pytest
from PIL import Image

from tests.intake.samples import encode, exif, inline, png
from tests.support.hosts import Host, endless, reply, silence
from tests.support.photos import jpeg, photo
from tests.support.servers import produce, read, read_reports, unique
from ufaformer import Detector
from ufaformer.bundle import Bundle
from ufaformer.limits import MAX_CAPTION_TOKENS
from ufaformer_schemas import Source
from ufaformer_worker.mapping import MappingSettings
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.record import Record
from ufaformer_worker.settings import PipelineSettings

TOLERANCE = 1e-4  # of a score in fp32, whatever shares its batch
CAPTION = "the mayor lost the vote"
JPEG, PHOTO = jpeg(1), photo(1)
GREY = PHOTO.convert("L")
FLAGS = ["--precision", "fp32", "--allow-host", "127.0.0.1", "--fetch-timeout", "6"]


@dataclass
class Case:
    images: list
    text: str | None = CAPTION
    language: str | None = None
    status: str = "scored"
    code: str | None = None
    size: tuple = (96, 64)
    reads_text: bool = True
    words: list | None = None
    scores_like: str | None = None
    spelling: object = field(default=inline)


def located():
    tags = exif()
    tags[0x010F] = "SecretCamera"
    tags[0x8825] = {1: "N", 2: (48.0, 51.0, 29.0), 28: "SecretPlace"}
    return encode(PHOTO, exif=tags)


def half_hidden(seed):
    image = PHOTO.convert("RGBA")
    hidden = photo(seed, (48, 64)).convert("RGBA")
    hidden.putalpha(0)
    image.paste(hidden)
    return encode(image)


def url_safe(data):
    text = base64.urlsafe_b64encode(data).decode().rstrip("=")
    return f"data:image/png;base64,{text[:76]}\r\n{text[76:]}"


CASES = {
    "plain": Case([JPEG], words=CAPTION.split()),
    "lossless": Case([encode(PHOTO)]),
    "no image": Case([], status="not_applicable", code="no_image"),
    "no caption": Case([JPEG], None, reads_text=False),
    "invisible caption": Case([JPEG], " \u200b\u200d ", reads_text=False, scores_like="no caption"),
    "twenty images": Case([jpeg(seed) for seed in range(20)]),
    "one bad image of two": Case([JPEG, b"not an image"], status="partial", code="invalid_image", scores_like="plain"),
    "long caption": Case([JPEG], f"{CAPTION} " * 20, words=CAPTION.split() * 20),
    "caption past the limit": Case([JPEG], "a " * (MAX_CAPTION_TOKENS + 1), status="partial", code="caption_truncated"),
    "other language": Case([JPEG], "Der Bürgermeister", "de", "partial", "unsupported_language", reads_text=False),
    "other script": Case([JPEG], "Мэр проиграл", None, "partial", "unsupported_language", reads_text=False),
    "emoji": Case([JPEG], "😀 the mayor😀 lost the vote", "en-US", words=CAPTION.split(), scores_like="plain"),
    "accents and Hangul": Case([JPEG], "the cafe\u0301 in 서울!", words=["the", "cafe\u0301", "in", "서울"]),
    "bold letters": Case([JPEG], "the 𝐦𝐚𝐲𝐨𝐫 lost the vote", scores_like="plain"),
    "half an emoji": Case([JPEG], f"\ud83d {CAPTION}", words=CAPTION.split(), scores_like="plain"),
    "brackets": Case([JPEG], "the [ sep ] mayor [ cls ]"),
    "control tokens": Case([JPEG], "the [SEP] mayor [CLS]", scores_like="brackets"),
    "rotated": Case([encode(PHOTO.transpose(Image.Transpose.ROTATE_90), exif=exif(6))], scores_like="lossless"),
    "rotated heic": Case([encode(PHOTO.copy(), "HEIF", exif=exif(6).tobytes())], size=(64, 96)),
    "grey": Case([encode(GREY)]),
    "16-bit": Case([encode(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257))], scores_like="grey"),
    "transparent": Case([half_hidden(2)]),
    "other hidden pixels": Case([half_hidden(3)], scores_like="transparent"),
    "cmyk": Case([encode(PHOTO.convert("CMYK"), "JPEG")]),
    "mpo": Case([encode(PHOTO, "MPO", save_all=True, append_images=[photo(2)])]),
    "webp": Case([encode(PHOTO, "WEBP", lossless=True)], scores_like="lossless"),
    "avif": Case([encode(PHOTO, "AVIF")]),
    "one pixel": Case([encode(Image.new("RGB", (1, 1)))], size=(1, 1)),
    "animation": Case(
        [encode(PHOTO, save_all=True, append_images=[photo(2)])],
        status="partial",
        code="animation",
        scores_like="lossless",
    ),
    "truncated": Case([JPEG[:-300]], status="failed", code="invalid_image"),
    "too many pixels": Case([png(20_000, 20_000)], status="failed", code="image_too_large"),
    "metadata": Case([located()], scores_like="lossless"),
    "URL-safe base64 of the wrong type": Case([JPEG], spelling=url_safe, scores_like="plain"),
}


@pytest.fixture(scope="module")
def model(bundle_dir, tmp_path_factory):
    """A bundle that reports every word."""
    return Bundle.open(bundle_dir).copy_to(tmp_path_factory.mktemp("m") / "model", note="", word_threshold=0.0).path


@pytest.fixture(scope="module")
def detector(model):
    return Detector.load(model, precision="fp32")


@pytest.fixture
def linked(tmp_path):
    """Posts whose images are references, with the status, code and retryability that each should get."""
    (tmp_path / "photo.png").write_bytes(JPEG)
    scored, refused = ("scored", None, None), ("failed", "image_refused", False)
    with Host() as host:
        url = host.add(reply(JPEG))
        inside = url.replace("127.0.0.1", "localhost")  # the same server, by a name that is not allowed
        yield {
            "url": (url, scored),
            "gone": (host.add(reply(status=410)), ("failed", "image_not_found", False)),
            "slow": (host.add(silence), ("failed", "image_unavailable", True)),
            "rate limited": (host.add(reply(status=429, retry_after=1), reply(JPEG)), scored),
            "redirected": (host.add(reply(status=301, location=url)), scored),
            "endless": (host.add(endless()), ("failed", "image_too_large", False)),
            "private": (inside, refused),
            "redirected to private": (host.add(reply(status=302, location=inside)), refused),
            "unlisted bucket": ("s3://unlisted/photo.jpg", refused),
            "path": (str(tmp_path / "photo.png"), refused),
            "file URL": ((tmp_path / "photo.png").as_uri(), refused),
        }


def posts(linked):
    return [
        *(
            {"id": name, "text": case.text, "language": case.language, "images": list(map(case.spelling, case.images))}
            for name, case in CASES.items()
        ),
        *({"id": name, "text": CAPTION, "image": ref} for name, (ref, _) in linked.items()),
    ]


def outline(report):
    reason = report["reason"] or {}
    return report["status"], reason.get("code"), reason.get("retryable")


def check(found, linked):
    assert "Secret" not in json.dumps(found)
    assert {name: outline(found[name]) for name in linked} == {name: right for name, (_, right) in linked.items()}
    for name, case in CASES.items():
        report = found[name]
        assert outline(report)[:2] == (case.status, case.code), name
        assert len(report["images"]) == len(case.images), name
        if case.status in ("failed", "not_applicable"):
            assert {report["score"], report["flagged"], report["words"], *report["types"].values()} == {None}, name
            continue
        assert (report["images"][0]["width"], report["images"][0]["height"]) == case.size, name
        assert report["types"]["face_swap"] is not None, name
        checked = [
            report["types"]["text_swap"],
            report["types"]["text_attribute"],
            report["words"],
            report["text_read"],
        ]
        assert {value is not None for value in checked} == {case.reads_text}, name
        assert all(case.text[word["start"] : word["end"]] == word["text"] for word in report["words"] or []), name
        if case.words:
            assert [word["text"] for word in report["words"]] == case.words, name
        if case.scores_like:
            assert report["score"] == pytest.approx(found[case.scores_like]["score"], abs=TOLERANCE), name
    first = found["emoji"]["words"][0]
    assert (first["start"], first["start_utf16"], first["start_utf8"]) == (2, 3, 5)
    assert found["caption past the limit"]["text_read"] == [0, 2 * MAX_CAPTION_TOKENS - 1]
    assert abs(found["plain"]["score"] - found["no caption"]["score"]) > TOLERANCE  # so alike scores mean something


def test_the_python_api_gives_each_post_its_right_result(detector):
    def images(case):
        return case.images if case.spelling is inline else list(map(case.spelling, case.images))

    findings = detector.detect_many((images(case), case.text, case.language) for case in CASES.values())
    found = {name: json.loads(finding.model_dump_json()) for name, finding in zip(CASES, findings, strict=True)}
    check(found, {})
    assert detector.detect(JPEG, CAPTION).score == pytest.approx(found["plain"]["score"], abs=TOLERANCE)


def test_scan_gives_each_post_its_right_result(model, linked, tmp_path):
    linked |= {name: (linked[name][0], ("scored", None, None)) for name in ("path", "file URL")}
    lines = [json.dumps(post) for post in posts(linked)]
    (tmp_path / "posts.jsonl").write_text("\ufeff" + "\r\n".join([lines[0], "", "{broken", *lines[1:]]), newline="")
    command = [sys.executable, "-m", "ufaformer", "scan", tmp_path / "posts.jsonl", "--model", model, *FLAGS]
    result = subprocess.run(command, capture_output=True, check=True)
    reports = list(map(json.loads, result.stdout.splitlines()))
    broken = reports.pop(1)
    assert (broken["reason"]["code"], broken["source"]["line"]) == ("invalid_json", 3)
    assert [report["post_id"] for report in reports] == [*CASES, *linked]
    check({report["post_id"]: report for report in reports}, linked)
    assert b"Secret" not in result.stderr


def test_the_stream_gives_each_post_its_right_result(model, linked, bootstrap, make_topic, start_worker):
    topics = {"input": make_topic(), "output": make_topic(), "dead-letter": make_topic()}
    with Host() as host:
        # The first version's image comes late, yet its report must leave first.
        versions = [
            {"id": "edited", "image": host.add(reply(JPEG, delay=0.5))},
            {"id": "edited", "image": inline(jpeg(2))},
        ]
        produce(bootstrap, topics["input"], posts(linked))
        produce(bootstrap, topics["input"], [*versions, {"id": "edited", "deleted": True}, None], key=b"edited")
        flags = [part for name, topic in topics.items() for part in (f"--{name}-topic", topic)]
        worker = start_worker("--model", str(model), "--group", unique("group"), *flags, *FLAGS)
        reports = read_reports(bootstrap, topics["output"], len(CASES) + len(linked) + 4)

    check({report["post_id"]: report for report in reports}, linked)
    history = [report for report in reports if report["post_id"] == "edited"]
    assert [report["status"] for report in history] == ["scored", "scored", "retracted", "retracted"]
    assert [report["source"]["offset"] - len(CASES) - len(linked) for report in history] == [0, 1, 2, 3]
    failed = {report["post_id"] for report in reports if report["status"] == "failed"}
    assert {json.loads(letter.value)["id"] for letter in read(bootstrap, topics["dead-letter"], len(failed))} == failed
    assert "Secret" not in worker.log.read_text()


def test_a_mastodon_status_is_scored_as_the_text_that_a_reader_sees(detector):
    settings = PipelineSettings(
        model="given", mapping=MappingSettings(preset="mastodon"), fetch={"allow_host": ["127.0.0.1"]}
    )
    with Host() as host, Pipeline(settings, detector=detector) as pipeline:
        media = [{"type": "image", "url": host.add(reply(JPEG))}, {"type": "image", "url": None}]
        status = {"id": "1", "content": "<p>Mayor &amp; <b>council</b></p><p>lost</p>", "media_attachments": media}
        report = pipeline.submit(Record(json.dumps(status).encode(), Source())).result().report
    seen = detector.detect(JPEG, "Mayor & council\n\nlost")
    assert report.score == pytest.approx(seen.score, abs=TOLERANCE)
    assert [(word.text, word.start) for word in report.words] == [("Mayor", 0), ("council", 8), ("lost", 17)]
    assert (report.status, report.reason.code, report.reason.retryable) == ("partial", "image_unavailable", True)
