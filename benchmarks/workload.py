"""What the speed benchmark runs on: a bundle, posts, and the arithmetic that they take."""

import io
import json
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path

import torch
from PIL import Image
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ufaformer.bundle import CARD, TOKENIZER, WEIGHTS, Bundle, Manifest
from ufaformer.images import decode, open_image
from ufaformer.postfile import parse, read_rows
from ufaformer.references import read_local
from ufaformer.runner import pad
from ufaformer.text import CaptionReader
from ufaformer_schemas import KINDS, Post
from ufaformer_trainer.presets import PRESETS

PHOTO_SIZE = (640, 427)


def write_posts(source, count, folder):
    """`count` posts from a file or the demo, each with a JPEG and a caption of its own, so that nothing is reused."""
    if source is None:
        command = [sys.executable, "-m", "ufaformer_trainer.forge.samples", str(folder / "samples")]
        source = Path(subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip())
    posts = [parse(Post, row.data) for row in islice(read_rows(source), count)]
    distinct = len({post.text for post in posts}) == count
    with (folder / "posts.jsonl").open("w") as file:
        for number, post in enumerate(islice(cycle(posts), count)):
            photo, jpeg = open_image(read_local(post.image_refs[0], source.parent))[0], io.BytesIO()
            photo.resize(PHOTO_SIZE, Image.Resampling.BICUBIC).save(jpeg, "JPEG", quality=92, comment=str(number))
            (folder / f"{number}.jpg").write_bytes(jpeg.getvalue())
            text = post.text if distinct else f"{post.text} ({number})"
            print(json.dumps({"id": number, "text": text, "image": f"{number}.jpg"}), file=file)
    return folder / "posts.jsonl"


def random_bundle(preset, posts, folder):
    """Seeded weights, and a vocabulary of the posts' own words, so that nothing is downloaded."""
    from ufaformer.model.network import Network
    from ufaformer.weights import save_weights

    torch.manual_seed(0)
    network, splitter = Network(PRESETS[preset].network), pre_tokenizers.BertPreTokenizer()
    text = " ".join(row.data["text"] or "" for row in read_rows(posts)).lower()
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *sorted({word for word, _ in splitter.pre_tokenize_str(text)})]
    vocabulary = dict(zip(words, range(network.config.text.vocabulary), strict=False))
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), splitter

    def write(staging):
        save_weights(network, staging / WEIGHTS)
        tokenizer.save(str(staging / TOKENIZER))
        (staging / CARD).write_text("Random weights.\n")

    manifest = Manifest(name=f"random-{preset}", network=network.config, heads=[*KINDS, "faces", "words"])
    return Bundle.create(folder, manifest, write).path


def tensors(bundle, posts, count):
    """The first posts as (pixels, token ids), ready for a bare network."""
    manifest = bundle.manifest
    reader = CaptionReader(bundle.tokenizer(), manifest.preprocessing.max_tokens, ["en"])
    return [
        (
            decode((posts.parent / row.data["image"]).read_bytes(), manifest.network.image_size).pixels,
            reader.read(row.data["text"]).windows[0].ids,
        )
        for row in islice(read_rows(posts), count)
    ]


def batches(samples, size):
    """(rows, pixels, ids, mask), sorted by length and padded only to each batch's longest caption."""
    order = sorted(range(len(samples)), key=lambda row: len(samples[row][1]))
    groups = [order[start : start + size] for start in range(0, len(order), size)]
    return [(rows, torch.stack([samples[i][0] for i in rows]), *pad([samples[i][1] for i in rows])) for rows in groups]


def gflop_per_post(network, samples):
    """At the mean caption length. With gradients on, stock attention takes the path that the counter can see."""
    length = round(sum(len(ids) for _, ids in samples) / len(samples))
    ids = torch.ones(1, length, dtype=torch.long)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(samples[0][0][None], ids, ids.bool())
    return counter.get_total_flops() / 1e9


def ceilings(device):
    """The GFLOP/s of one large matrix product at each precision."""
    side = 8192 if device == "cuda" else 2048
    a = torch.randn(side, side, device=device)
    dense, half, byte = a if device == "cuda" else a.to_mkldnn(), a.bfloat16(), a.to(torch.int8)
    linear = torch.nn.functional.linear
    products = {"fp32": lambda: linear(dense, dense), "bf16": lambda: linear(half, half)}
    products["int8"] = lambda: torch._int_mm(byte, byte)

    def seconds(product):
        began = time.perf_counter()
        product()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - began

    return {name: 2 * side**3 / min(seconds(product) for _ in range(6)) / 1e9 for name, product in products.items()}
