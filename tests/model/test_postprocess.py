import pytest

from ufaformer.bundle import Calibration
from ufaformer.evidence import Evidence
from ufaformer.postprocess import conclude
from ufaformer_schemas import Reason

GONE = Reason(code="image_not_found", message="gone")
BUSY = Reason(code="image_unavailable", message="busy", retryable=True)


def evidence(**changes):
    values = {"manipulated": 0, "kinds": (1, -1, -2, -3), "faces": [(0.25, 0.5, 0.1, 0.2, -3)], "words": []}
    return Evidence(width=200, height=100, sha256="ab", animated=False, **values | changes)


def faces(detector, image, text=""):
    return detector.conclude(detector.read_caption(text), [image]).images[0].faces


def test_the_score_is_calibrated_and_is_that_of_the_worst_image(detector):
    manifest = detector.bundle.manifest.model_copy(update={"calibration": Calibration(scale=2, bias=-1, threshold=0.7)})
    finding = conclude(manifest, detector.read_caption(""), [evidence(manipulated=-4), evidence(manipulated=1)])
    assert (finding.score, finding.flagged) == (pytest.approx(0.731059), True)
    assert (finding.types.text_swap, finding.words) == (None, None)


def test_queries_that_agree_on_a_face_give_one_box_inside_the_image(detector):
    proposals = [(0.95, 0.5, 0.2, 0.4, -0.5), (0.96, 0.5, 0.2, 0.4, -1), (0.2, 0.2, 0.1, 0.1, -0.2)]
    (face,) = faces(detector, evidence(manipulated=-5, faces=proposals))
    assert (face.box, face.score) == ((170, 30, 200, 70), pytest.approx(0.377541 + 0.268941))


def test_a_doubtful_box_is_shown_only_when_the_picture_is_why_the_post_is_flagged(detector):
    assert [face.box for face in faces(detector, evidence(manipulated=5))] == [(40, 40, 60, 60)]
    assert faces(detector, evidence(manipulated=-5)) == []
    assert faces(detector, evidence(manipulated=5, kinds=(-3, -3, -3, 3), words=[1]), "bad") == []


@pytest.mark.parametrize(
    ("images", "status", "code"),
    [([], "not_applicable", "no_image"), ([GONE, BUSY], "failed", "image_unavailable")],
)
def test_a_post_that_was_not_scored_is_neither_flagged_nor_clean(detector, images, status, code):
    finding = detector.conclude(detector.read_caption("words"), images)
    assert (finding.status, finding.reason.code) == (status, code)
    assert (finding.score, finding.flagged, finding.words) == (None, None, None)
