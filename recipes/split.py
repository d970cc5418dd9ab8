"""Split the public data sets into the lists that the recipes train on and the lists that they are scored on.

    python recipes/split.py DATA OUTPUT

docs/accuracy.md describes the DATA folder. Rows go to a split by a hash of their photo, person, id or text.
"""

import json
import random
import sys
import zlib
from collections import defaultdict
from pathlib import Path

from PIL import Image, ImageFilter, ImageStat

from ufaformer_trainer.forge.captions import new_words
from ufaformer_trainer.forge.lexicon import lexicon

DATA, OUTPUT = (Path(argument).resolve() for argument in sys.argv[1:])


def read(name):
    path = DATA / name
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    return [row | {"image": str(path.parent / row["image"])} if "image" in row else row for row in rows]


def write(name, rows):
    (OUTPUT / name).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def split(rows, key, val=10, test=0):
    """Train, validation and test rows; `val` and `test` are percentages."""
    parts = [], [], []
    for row in rows:
        lot = zlib.crc32(str(key(row)).encode()) % 100
        parts[2 if lot < test else 1 if lot < test + val else 0].append(row)
    return parts


def turns(row):
    """Sharp colour photos are drawn more often: they show an edit best, and are most like what people forge."""
    if "person" in row:
        return 4
    if "congress" in row["id"]:
        return 1
    photo = Image.open(row["image"]).convert("RGB")
    edges = ImageStat.Stat(photo.convert("L").filter(ImageFilter.FIND_EDGES).crop((56, 56, 168, 168))).mean[0]
    return 3 if edges > 5 and ImageStat.Stat(photo.convert("HSV")).mean[1] > 20 else 1


def is_loaded(row):
    """Pristine captions with strong words are drawn more often, or any such word would pass for an edit."""
    return any(word in lexicon().senses for word in row["text"].split())


def open_data():
    """Writes the starter's lists, and returns one pristine photo that nothing trains on."""
    faces = split(read("open/fairface/photos.jsonl"), lambda row: row["id"], test=20)
    others = read("open/congress/photos.jsonl") + read("open/london/photos.jsonl")
    portraits = split(others, lambda row: row.get("person", row["id"]))
    sentences = read("open/text/wikinews-sentences.jsonl") + read("open/text/wikipedia-captions.jsonl")
    captions = split([row for row in sentences if 5 <= len(row["text"].split()) <= 30], lambda row: row["text"], val=4)
    for part, name in enumerate(("train", "val")):
        photos = [
            {key: row[key] for key in ("id", "image", "person") if key in row} for row in faces[part] + portraits[part]
        ]
        write(f"photos-{name}.jsonl", [row for row in photos for _ in range(1 if part else turns(row))])
        write(
            f"captions-{name}.jsonl",
            [row for row in captions[part] for _ in range(4 if is_loaded(row) and not part else 1)],
        )
    write(
        "fairface-test.jsonl",
        [row | {"group": f"{row['race']} {row['gender']}", "fake_cls": "orig"} for row in faces[2]],
    )
    posts = zip(faces[1] + portraits[1], captions[1], strict=False)
    write(
        "pristine-val.jsonl",
        [{"id": a["id"], "image": a["image"], "text": b["text"], "fake_cls": "orig"} for a, b in posts],
    )
    return faces[2][1]["image"]  # the starter finds the first suspect, which would colour every caption's score


def dgm4_captions(photo):
    """Pristine and sentiment-edited captions. Swapped ones cannot be judged without their images."""
    rows = {
        row["text"]: {
            "id": row["id"],
            "text": row["text"],
            "fake_cls": "text_attribute" if "text_attribute" in row["fake_cls"] else "orig",
            "fake_text_pos": row["fake_text_pos"],
        }
        for row in read("research/dgm4/val.jsonl")
        if "text_swap" not in row["fake_cls"]
    }
    train, val, test = split(rows.values(), lambda row: row["id"], val=6, test=20)
    write("dgm4-pristine-train.jsonl", [row for row in train if row["fake_cls"] == "orig"])
    write("dgm4-edited-train.jsonl", [row for row in train if row["fake_cls"] != "orig"])
    write("dgm4-val.jsonl", [row | {"image": photo} for row in val])
    write("dgm4-edited-test.jsonl", [row | {"image": photo} for row in test if row["fake_cls"] != "orig"])
    write("dgm4-test.jsonl", [row | {"image": photo} for row in test])


def flickr():
    """Each held-out photo has one of its own captions and one of another's, so every caption is on both sides."""
    train, *held_out = split(read("research/flickr8k/photos.jsonl"), lambda row: row["id"], val=6, test=14)
    write("flickr-train.jsonl", train)
    for name, rows in zip(("val", "test"), held_out, strict=True):
        random.Random(0).shuffle(rows)
        posts = [
            {"id": row["id"], "image": row["image"], "text": source["captions"][0], "fake_cls": label}
            | {"fake_text_pos": new_words(source["captions"][0], row["captions"][0])}
            for row, other in zip(rows, rows[1:] + rows[:1], strict=True)
            for source, label in ((row, "orig"), (other, "text_swap"))
        ]
        write(f"flickr-{name}.jsonl", posts)


def openforensics():
    rows = read("research/openforensics/train.jsonl")
    write("openforensics-train.jsonl", rows[:3000])
    write("openforensics-val.jsonl", rows[3000:])
    verdicts = [
        {"id": row["id"], "image": row["image"], "manipulated": row["fake_cls"] != "orig"} for row in rows[:200]
    ]
    write("verdicts-train.jsonl", verdicts[:160])
    write("verdicts-val.jsonl", verdicts[160:])


def two_faces(name):
    """Each of a set's fakes beside one of its pristine photos, on alternate sides."""
    by_label = defaultdict(list)
    for row in read(f"research/{name}/val.jsonl"):
        by_label[row["fake_cls"] == "orig"].append(row)
    (OUTPUT / "pairs").mkdir(exist_ok=True)
    posts = []
    for number, (fake, real) in enumerate(zip(by_label[False], by_label[True], strict=False)):
        forged = Image.open(fake["image"])
        left = forged.width * (number % 2)
        canvas = Image.new("RGB", (2 * forged.width, forged.height))
        canvas.paste(forged, (left, 0))
        canvas.paste(Image.open(real["image"]).resize(forged.size), (forged.width - left, 0))
        canvas.save(path := OUTPUT / "pairs" / f"{name}-{number}.png")
        x1, y1, x2, y2 = fake["fake_image_box"]
        posts.append(fake | {"image": str(path), "fake_image_box": [x1 + left, y1, x2 + left, y2]})
    write(f"{name}-pairs.jsonl", posts)


OUTPUT.mkdir(parents=True, exist_ok=True)
held_out_photo = open_data()
if (DATA / "research").is_dir():  # the starter needs none of it
    dgm4_captions(held_out_photo)
    flickr()
    openforensics()
    two_faces("ciplab")
    news = zip(read("research/lfw/posts.jsonl"), read("research/dgm4/val.jsonl"), strict=False)
    write("speed.jsonl", [photo | {"text": post["text"]} for photo, post in news])
