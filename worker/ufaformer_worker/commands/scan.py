import sys
import time
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import structlog
from cyclopts import Parameter

from ufaformer.errors import UfaformerError
from ufaformer_schemas import Source
from ufaformer_worker.adapters.files import is_photo, read_records
from ufaformer_worker.mapping import MappingSettings
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.progress import track
from ufaformer_worker.record import Record
from ufaformer_worker.settings import CacheSettings, PipelineSettings

log = structlog.get_logger()


def scan(
    file: Path,
    /,
    *,
    text: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    language: str | None = None,
    settings: PipelineSettings,
    cache: CacheSettings | None = None,
) -> None:
    """Score a file of posts, or one photo. Prints one report a line, in input order.

    Args:
        file: Posts as JSON Lines, a JSON array or CSV; or a photo.
        text: The photo's caption.
        language: The language of that caption.
    """
    records: Iterator[Record]
    if is_photo(file):
        post = {"id": file.name, "text": text, "language": language, "image": str(file.absolute())}
        records = iter([Record(post, Source(file=str(file)), base=file.absolute().parent)])
        settings = settings.model_copy(update={"mapping": MappingSettings()})
    elif text is not None or language is not None:
        raise UfaformerError(f"--text and --language describe one photo, but {file} is not a photo")
    else:
        records = read_records(file)
    first = list(islice(records, 1))  # a file that cannot be read fails before the model loads

    statuses: Counter[str] = Counter()
    with Pipeline(settings, cache) as pipeline:
        started = time.monotonic()
        for outcome in track(pipeline.map(chain(first, records)), "scanning", bar=not sys.stdout.isatty()):
            # As bytes, so that reports are UTF-8 whatever the locale.
            sys.stdout.buffer.write(outcome.report.model_dump_json().encode() + b"\n")
            sys.stdout.buffer.flush()
            statuses[outcome.report.status] += 1
    log.info("scanned", posts=statuses.total(), **statuses, seconds=round(time.monotonic() - started, 2))
