import io
import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from tests.support.photos import jpeg, photo
from tests.support.pipelines import Spy, inline, pipeline_of, post, record
from tests.support.servers import produce
from ufaformer.bundle import Bundle, Calibration
from ufaformer.images import open_image
from ufaformer_worker.evaluation.labels import Labels
from ufaformer_worker.evaluation.perturbations import PERTURBATIONS
from ufaformer_worker.evaluation.scoring import FATES, score


@pytest.fixture
def evaluate(command, bundle_dir):
    def evaluate(*flags, model=bundle_dir, status=0):
        code, output, errors = command("evaluate", *flags, "--model", model, "--json")
        assert code == status, errors
        result = json.loads(output)
        assert sum(result["counts"][fate] for fate in FATES) == result["counts"]["posts"]
        return result

    return evaluate


def nonzero(counts):
    return {name: count for name, count in counts.items() if count and name not in ("manipulated", "pristine")}


def test_every_post_is_counted_and_only_labelled_scored_ones_are_measured(evaluate, write, labelled):
    others = [
        post(100),
        post(101, fake_cls="deepfake"),
        post(102, image="missing.jpg", manipulated=True),
        post(103, image=None, manipulated=True),
        "{not json",
    ]
    result = evaluate(write(labelled + others))
    assert (result["auc"], result["eer"], result["intervals"]["auc"], result["map"]) == (1, 0, [1, 1], None)
    counts = {"posts": 65, "evaluated": 60, "unlabelled": 1, "invalid_label": 1, "failed": 2, "not_applicable": 1}
    assert nonzero(result["counts"]) == counts
    assert result["reasons"] == {"image_not_found": 1, "invalid_json": 1, "no_image": 1}


def test_nothing_to_measure_is_an_error(command, write, bundle_dir):
    status, output, errors = command("evaluate", write([post(1), post(2)]), "--model", bundle_dir, "--json")
    assert (status, output) == (1, "")
    assert "unlabelled 2" in errors


def test_slices_by_type_face_size_image_count_and_field(evaluate, write, labelled):
    def dressed(row):
        label = {"fake_cls": "face_swap", "fake_image_box": [0, 0, 20 + 20 * (row["id"] % 2), 40]}
        return row | (label if row["manipulated"] else {}) | {"site": "ab"[row["id"] % 2]}

    album = post(70, image=None, images=[inline(jpeg(1)), inline(jpeg(2))], fake_cls="text_swap")
    flags = "--pass-field.site", "site", "--pass-field.each", "id"
    slices = evaluate(write([*map(dressed, labelled), album]), *flags)["slices"]
    sizes = {name: {value: part["posts"] for value, part in parts.items()} for name, parts in slices.items()}
    odd = sum(row["manipulated"] and row["id"] % 2 for row in labelled)
    assert sizes["type"] == {"face_swap": 30, "text_swap": 1}
    assert sizes["face_size"] == {"under 32 px": 30 - odd, "32 to 63 px": odd}
    assert sizes["images"] == {"1": 60, "2": 1}
    assert sizes["fields.site"] == {"a": 30, "b": 30, "null": 1}
    assert sizes["fields.each"]["(41 other values)"] == 41
    assert slices["type"]["face_swap"]["auc"] == 1


def test_a_field_value_reaches_the_terminal_as_text(command, write, labelled, bundle_dir):
    posts = write([row | {"site": "[/red]\x1b[2J"} for row in labelled[:8]])
    status, output, _ = command("evaluate", posts, "--model", bundle_dir, "--pass-field.site", "site")
    assert status == 0
    assert "[/red]\ufffd[2J" in output
    assert "Token F1" in output


def test_a_topic_is_joined_with_a_reviewers_spreadsheet(evaluate, labelled, bootstrap, make_topic, tmp_path):
    topic = make_topic(2)
    produce(bootstrap, topic, [post(row["id"], id=row["id"]) for row in labelled])
    rows = [f"{row['id']};{'YES' if row['manipulated'] else 'no'}" for row in labelled[:50]]
    sheet = tmp_path / "labels.csv"
    sheet.write_text(
        "\r\n".join(
            ["Post ID;Manipulated", *rows[1:], rows[1], rows[0].replace(";", ".0;"), "999;yes", "55;perhaps", "56;"]
        ),
        "utf-8-sig",
    )
    result = evaluate("--bootstrap-servers", bootstrap, "--topic", topic, "--labels", sheet)
    assert result["auc"] == 1
    counts = {"posts": 60, "evaluated": 50, "unlabelled": 10, "unmatched_labels": 1, "invalid_label_rows": 1}
    assert nonzero(result["counts"]) == counts


def test_repeated_ids_get_their_own_label_or_none(evaluate, write):
    posts = [
        post(0, id=1, text="as it was"),
        post(0, id=1, text="as edited"),
        post(1, id=2, fake_cls="orig"),
        post(2, id=2, fake_cls="face_swap"),
        post(3, id=3),
        post(4, id=4, text="the caption that was judged"),
        post(4, id=4, text="a later edit"),
    ]
    labels = [
        {"id": 1, "text": "as it was", "manipulated": False},
        {"id": 1, "text": "as edited", "manipulated": True},
        *posts[2:4],
        {"id": 3, "manipulated": True},
        {"id": 3, "manipulated": False},
        {"id": 4, "text": "the caption that was judged", "manipulated": True},
    ]
    counts = evaluate(write(posts), "--labels", write(labels, "labels.jsonl"))["counts"]
    assert nonzero(counts) == {"posts": 7, "evaluated": 5, "ambiguous_label": 1, "superseded": 1, "unmatched_labels": 2}
    assert (counts["manipulated"], counts["pristine"]) == (3, 2)


def test_the_gate_stops_a_worse_bundle_and_passes_a_better_one(evaluate, write, labelled, bundle_dir, other_bundle):
    posts = write(labelled)
    worse = evaluate(posts, "--baseline", bundle_dir, model=other_bundle, status=3)
    auc = worse["baseline"]["figures"]["auc"]
    assert (auc["verdict"], auc["difference"]) == ("worse", pytest.approx(worse["auc"] - 1))
    assert auc["interval"][0] < auc["difference"] < auc["interval"][1] < 0
    better = evaluate(posts, "--baseline", other_bundle, "--gate", "auc")
    assert better["baseline"]["figures"]["auc"]["verdict"] == "better"


def test_a_ruined_threshold_is_a_regression_and_its_changed_decisions_are_counted(
    evaluate, labelled, bundle_dir, tmp_path, bootstrap, make_topic
):
    scores, bundle, topic = sorted(row["expected"] for row in labelled), Bundle.open(bundle_dir), make_topic(3)
    produce(bootstrap, topic, labelled)
    good = bundle.copy_to(tmp_path / "good", note="", calibration=Calibration(threshold=sum(scores[24:26]) / 2))
    mute = bundle.copy_to(tmp_path / "mute", note="", calibration=Calibration(threshold=1))
    flags = "--bootstrap-servers", bootstrap, "--topic", topic, "--baseline", good.path
    against = evaluate(*flags, model=mute.path, status=3)["baseline"]
    assert against["regressions"] == ["balanced_accuracy"]
    assert against["figures"]["auc"]["interval"] == [0, 0]
    names = "baseline_alerts", "alerts", "newly_flagged", "no_longer_flagged", "corrected", "broken"
    assert [against[name] for name in names] == [35, 0, 0, 35, 5, 30]


def test_losing_a_head_is_a_regression(evaluate, write, labelled, bundle_dir, tmp_path):
    posts = write([row | {"fake_cls": "face_swap" if row["manipulated"] else "orig"} for row in labelled[:20]])
    less = Bundle.open(bundle_dir).copy_to(tmp_path / "less", note="", heads=["faces"])
    against = evaluate(posts, "--baseline", bundle_dir, model=less.path, status=3)["baseline"]
    assert against["regressions"] == ["auc_face_swap"]


def test_a_gate_that_cannot_be_checked_does_not_pass(evaluate, write, bundle_dir):
    against = evaluate(write([post(1), post(2)]), "--baseline", bundle_dir, status=1)["baseline"]
    assert (against["posts"], against["unchecked"]) == (2, ["auc"])


def test_perturbed_runs_score_altered_images(evaluate, write, labelled):
    result = evaluate(write(labelled), "--perturb")
    assert {name: part["posts"] for name, part in result["perturbations"].items()} == dict.fromkeys(PERTURBATIONS, 60)
    assert min(part["auc"] for part in result["perturbations"].values()) < result["auc"] == 1


@pytest.mark.parametrize("name", PERTURBATIONS)
def test_a_perturbation_is_repeatable_and_keeps_the_upright_frame(name):
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    photo(0, (97, 63)).save(file, "JPEG", exif=exif)
    altered = PERTURBATIONS[name](file.getvalue())
    before, after = (np.asarray(open_image(data)[0], int) for data in (file.getvalue(), altered))
    assert altered == PERTURBATIONS[name](file.getvalue())
    assert after.shape == (97, 63, 3)
    assert 0.5 < np.abs(after - before).mean() < 15


def test_scoring_holds_no_images(bundle_dir):
    padding, count = bytes(100_000), 300
    records = (record(n, image=inline(jpeg(n % 9) + padding), manipulated=n % 2 == 0) for n in range(count))
    with pipeline_of(Spy(bundle_dir)) as pipeline:
        tracemalloc.start()
        run = score(pipeline, records, Labels())
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert run.counts["evaluated"] == count
    assert held < len(padding) * count / 20


def test_kafka_variables_matter_only_when_a_topic_is_read(evaluate, command, write, labelled, bundle_dir, monkeypatch):
    monkeypatch.setenv("UFAFORMER_SASL_PASSWORD", "secret")
    assert evaluate(write(labelled))["counts"]["evaluated"] == 60
    code, _, errors = command("evaluate", "--model", bundle_dir, "--topic", "t", "--bootstrap-servers", "127.0.0.1:1")
    assert (code, "SASL settings need --security-protocol" in errors, "secret" in errors) == (1, True, False)
