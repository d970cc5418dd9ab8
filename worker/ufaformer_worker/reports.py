"""Give a finding its identity and origin."""

import hashlib
import json

from ufaformer_schemas import Finding, ModelId, Report
from ufaformer_worker.mapping import Mapped
from ufaformer_worker.record import Record


def make_report(
    record: Record, mapped: Mapped, finding: Finding, model: ModelId, *, cached: bool, replay: bool
) -> Report:
    return Report(
        **dict(finding),
        report_id=_report_id(record, mapped, model),
        post_id=mapped.post_id,
        model=model,
        cached=cached,
        replay=replay,
        source=record.source,
        fields=mapped.fields,
    )


def _report_id(record: Record, mapped: Mapped, model: ModelId) -> str:
    """On a topic the offset counts, so an edit that restores an earlier text is not dropped as a duplicate.

    A post in a file has the same id wherever the file lies and however it was saved.
    """
    source, post = record.source, mapped.post
    facts: list[object] = [model.fingerprint, source.topic, source.partition, source.offset, mapped.post_id]
    facts += [post.text or "", post.language] if post else [mapped.status, source.line]
    digest = hashlib.sha256(json.dumps(facts).encode())
    for ref in post.image_refs if post else ():
        digest.update(b"\0" + (ref if isinstance(ref, str) else ref.base64).encode(errors="surrogatepass"))
    return digest.hexdigest()[:32]
