"""Input over each limit is refused within a second of processor time, in a process that may not pass 4 GB."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from ufaformer import limits
from ufaformer.errors import InputError


def measure(folder):
    """Runs in the capped process. Gives the code and the seconds of each case."""
    import ufaformer.resize  # noqa: F401  (loaded before the clock starts)
    from tests.intake.samples import encode, png
    from tests.intake.test_text import READER
    from tests.support.photos import photo
    from ufaformer.images import decode
    from ufaformer.postfile import read_rows
    from ufaformer.references import read_local
    from ufaformer_schemas import InlineImage
    from ufaformer_worker.mapping import Mapper, MappingSettings

    def mapped(value, **options):
        return lambda: Mapper(MappingSettings(**options)).map(value).reason

    def post(**fields):
        return json.dumps({"id": 1, "image": "a"} | fields).encode()

    def first_row(name, content):
        (folder / name).write_bytes(content)
        return lambda: next(read_rows(folder / name)).data.reason

    def called(function, *arguments):
        return lambda: function(*arguments).reason

    with (folder / "sparse.jpg").open("wb") as file:
        file.truncate(8 << 30)
    huge = b'{"id": 1, "text": "' + b"a" * limits.MAX_RECORD_BYTES + b'"}'
    wide = b'{"id": 1, "a": [' + b"[]," * 20_000_000 + b"[]]}"
    progressive = encode(photo(1), "JPEG", progressive=True)
    last_scan = progressive[progressive.rindex(b"\xff\xda") : -2]
    cases = {
        "record": mapped(huge),
        "line": first_row("a.jsonl", huge),
        "element": first_row("a.json", b"[" + huge + b"]"),
        "cell": first_row("a.csv", b"id,text\n1," + b"a" * limits.MAX_RECORD_BYTES),
        "values": mapped(wide),
        "values in a file": first_row("b.json", b"[" + wide + b"]"),
        "depth": mapped(b'{"a":' * (limits.MAX_JSON_DEPTH + 1) + b"1" + b"}" * (limits.MAX_JSON_DEPTH + 1)),
        "great depth": mapped(b"[" * 500_000),
        "depth in a file": first_row("c.json", b"[" + b'{"a":' * 500_000),
        "html": mapped(post(text="<a " * 1_000_000), text_is_html=True),
        "unclosed tags": mapped(post(text='<a "' * 200_000, image=None), text_is_html=True),
        "passed fields": mapped(post(text="a" * 10_000_000), pass_field={"text": "text"}),
        "images": mapped(post(image=None, images=["a"] * 100_000)),
        "inline bytes": called(read_local, InlineImage(base64="_" * (limits.MAX_IMAGE_BYTES * 4 // 3 + 6)), None),
        "escaped bytes": called(read_local, "data:," + "%41" * 20_000_000, None),
        "file bytes": called(read_local, "sparse.jpg", folder),
        "pixels": called(decode, png(12_000, 12_000), 64),
        "many more pixels": called(decode, png(60_000, 60_000), 64),
        "side": called(decode, png(1, 100_000_000), 64),
        "scans": called(decode, progressive[:-2] + last_scan * 2000 + progressive[-2:], 64),
        "caption": called(READER.read, "a 😀" * 10_000_000),
        "one long word": called(READER.read, "a" + "!" * 10_000_000),
    }
    results = {}
    for name, case in cases.items():
        started = time.process_time()
        try:
            reason = case()
        except InputError as error:
            reason = error.reason
        results[name] = reason.code, time.process_time() - started
    return results


EXPECTED = {
    "record_too_large": "record,line,element,cell,values,values in a file,"
    "depth,great depth,depth in a file,html,passed fields",
    "no_image": "unclosed tags",
    "too_many_images": "images",
    "image_too_large": "inline bytes,escaped bytes,file bytes,pixels,many more pixels,side,scans",
    "caption_truncated": "caption,one long word",
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_input_over_each_limit_is_refused_quickly_in_bounded_memory():
    command = [sys.executable, "-m", "tests.intake.test_limits"]
    results = json.loads(
        subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True).stdout
    )
    assert {name: code for name, (code, _) in results.items()} == {
        name: code for code, names in EXPECTED.items() for name in names.split(",")
    }
    assert {name: seconds for name, (_, seconds) in results.items() if seconds >= 1} == {}


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9, 4 * 10**9))
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(Path(scratch))))
