import io
import json
import re
import shlex
import subprocess
from itertools import count
from pathlib import Path

import pytest
from PIL import ImageEnhance

from tests.support.photos import jpeg, photo
from tests.support.pipelines import inline, post
from tests.support.servers import produce, read_reports, unique, wait_until
from ufaformer.bundle import Bundle
from ufaformer_trainer import validation

GUIDE = Path(__file__).parents[2] / "docs" / "rollout.md"
TOPICS = ("posts", "reports", "dead-letters", "shadow-reports", "shadow-dead-letters")
POSTS_A_DAY = 60


def day(first):
    """Odd posts are manipulated, so plainly that a few steps of training can tell."""
    for number in range(first, first + POSTS_A_DAY):
        file = io.BytesIO()
        ImageEnhance.Brightness(photo(number)).enhance(0.2 if number % 2 else 1).save(file, "JPEG")
        yield post(number, id=number, image=inline(file.getvalue()))


def test_the_documented_walk_through_loses_no_post(
    command, write, open_page, start_worker, bootstrap, make_topic, bundle_dir, detector, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write(day(0), "monday.jsonl")
    write(day(POSTS_A_DAY), "tuesday.jsonl")
    topics = {name: make_topic(1) for name in TOPICS}
    miniature = topics | {"$BROKER": bootstrap, "starter": str(bundle_dir), "1%": "10%", "--minutes": "--max-steps"}
    miniature |= {name: unique(name) for name in ("moderation", "moderation-shadow")}
    blocks = iter(re.findall(r"```sh\n(.*?)```", GUIDE.read_text().replace("\\\n", ""), re.DOTALL))
    workers, numbers = [], count(2 * POSTS_A_DAY)

    def step():
        for line in next(blocks).splitlines():
            program, *words = (miniature.get(word, word) for word in shlex.split(line))
            if program != "ufaformer":
                subprocess.run(line, shell=True, check=True)
            elif words[-1] == "&":
                at = words.index("--bootstrap-servers")
                workers.append(start_worker(*words[1:at], *words[at + 2 : -1]))
            else:
                redirected = words[-2] == ">"
                status, output, errors = command(*words[: -2 if redirected else None])
                assert status == 0, f"{line}\n{output}\n{errors}"
                if redirected:
                    Path(words[-1]).write_text(output)

    def review(name):
        page = open_page(tmp_path / f"{name}.html")
        for shown in page.locator(".id").all_text_contents():
            page.keyboard.press("m" if int(shown) % 2 else "a")
        with page.expect_download() as download:
            page.keyboard.press("e")
        download.value.save_as(f"{name}-verdicts.jsonl")

    def load_until_served_by(model):
        def served():
            assert workers[0].poll() is None
            produce(bootstrap, topics["posts"], [post(n := next(numbers), id=n) for _ in range(20)])
            return read_reports(bootstrap, topics["reports"], 1)[-1]["model"] == Bundle.open(model).id.model_dump()

        wait_until(served, f"reports from {model}")

    step()  # serve
    step()  # review
    review("monday")
    step()  # refresh
    step()  # label
    review("tuesday")
    step()  # replay against the baseline
    step()  # calibrate
    load_until_served_by(bundle_dir)
    step()  # promote
    load_until_served_by("calibrated")
    step()  # roll back
    load_until_served_by(bundle_dir)
    step()  # shadow
    assert next(blocks, None) is None

    total = next(numbers)
    reports = read_reports(bootstrap, topics["reports"], total)
    assert sorted(report["post_id"] for report in reports) == list(range(total))
    assert {report["status"] for report in reports} == {"scored"}
    shadow = {r["post_id"]: r["score"] for r in read_reports(bootstrap, topics["shadow-reports"], total)}
    under_load = [report for report in reports if report["post_id"] >= 2 * POSTS_A_DAY]
    first = detector.detect_many((jpeg(report["post_id"]), post(0)["text"]) for report in under_load)
    for report, finding in zip(under_load, first, strict=True):
        scores = {"miniature": finding.score, "refreshed": shadow[report["post_id"]]}
        assert report["score"] == pytest.approx(scores[report["model"]["name"]], abs=1e-5)


def test_scan_run_replay_evaluate_and_validation_give_the_same_scores(
    command, write, start_worker, bootstrap, make_topic, bundle_dir, tmp_path, monkeypatch
):
    def labelled(n):
        text = {"fake_cls": "text_attribute", "fake_text_pos": [2]}
        label = [{"fake_cls": "orig"}, {"fake_cls": "face_swap", "fake_image_box": [20, 9, 70, 50]}, text][n % 3]
        extra = {0: {"text": None}, 1: {"language": "de"}, 3: {"text": "a long caption " * 40}}.get(n, {})
        return post(n, id=n, image=inline(jpeg(n, (96 + n, 64))), **label | extra)

    posts, validated, measure = write(map(labelled, range(30))), [], validation.measure
    monkeypatch.setattr(validation, "measure", lambda cases: validated.append(cases) or measure(cases))
    model, broker = ("--model", tmp_path / "new"), ("--bootstrap-servers", bootstrap)
    flags = "--from", bundle_dir, "--train", posts, "--val", posts, "--max-steps", 1, "--output", model[1]
    assert command("train", *flags)[0] == 0
    topic, output = make_topic(), make_topic()
    assert command("publish", posts, *broker, "--topic", topic)[0] == 0
    flags = (
        "--input-topic",
        topic,
        "--output-topic",
        output,
        "--dead-letter-topic",
        make_topic(),
        "--group",
        unique("g"),
    )
    start_worker(*model, *flags)

    ways = {
        "scan": map(json.loads, command("scan", posts, *model)[1].splitlines()),
        "replay": map(json.loads, command("replay", *broker, "--topic", topic, *model)[1].splitlines()),
        "run": sorted(read_reports(bootstrap, output, 30), key=lambda report: report["post_id"]),
    }
    expected = [case.finding.score for case in validated[-1]]
    assert len(set(expected)) > 25
    for way, reports in ways.items():
        assert [report["score"] for report in reports] == pytest.approx(expected, abs=3e-6), way
    figures, recorded = (
        json.loads(command("evaluate", posts, *model, "--json")[1]),
        Bundle.open(model[1]).manifest.metrics,
    )
    assert {name: figures[name] for name in recorded} == pytest.approx(recorded)
