"""Print the figures of docs/accuracy.md for a bundle.

python recipes/score.py DATA LISTS MODEL SET...
"""

import json
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

DATA, LISTS, MODEL = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
REAL = {"ciplab": "ciplab/val.jsonl", "openforensics": "openforensics/val.jsonl", "lfw": "lfw/posts.jsonl"}
SHOWN = ("auc", "auc_face_swap", "auc_text_swap", "auc_text_attribute", "recall", "false_positive_rate")
SHOWN += ("iou_manipulated", "word_precision", "word_recall", "word_f1")


def ufaformer(*arguments):
    command = [sys.executable, "-m", "ufaformer", *arguments, "--model", MODEL, "--log-level", "error"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def scanned(path):
    posts = map(json.loads, path.read_text().splitlines())
    return list(zip(posts, map(json.loads, ufaformer("scan", path).splitlines()), strict=True))


def flags_by_group(path):
    groups = defaultdict(list)
    for post, report in scanned(path):
        groups[post["group"]].append(report["flagged"])
    return {group: f"{sum(flags)}/{len(flags)}" for group, flags in sorted(groups.items())}


def boxes_on_the_forged_face(path):
    """A box is right when its centre lies in the forged face's."""
    counts = Counter(photos=0, flagged=0, boxed=0, right=0, flagged_and_right=0)
    for post, report in scanned(path):
        counts.update(photos=1, flagged=report["flagged"])
        for face in report["images"][0]["faces"][:1]:
            (x1, y1, x2, y2), box = post["fake_image_box"], face["box"]
            right = x1 <= (box[0] + box[2]) / 2 <= x2 and y1 <= (box[1] + box[3]) / 2 <= y2
            counts.update(boxed=1, right=right, flagged_and_right=right and report["flagged"])
    return {name: int(count) for name, count in counts.items()}


def figures(path):
    found = json.loads(ufaformer("evaluate", path, "--json"))
    return {key: round(found[key], 3) for key in SHOWN if found.get(key) is not None}


for name in sys.argv[4:]:
    path = DATA / "research" / REAL[name] if name in REAL else LISTS / f"{name}.jsonl"
    measure = flags_by_group if "fairface" in name else boxes_on_the_forged_face if "pairs" in name else figures
    print(name, json.dumps(measure(path)), flush=True)
