"""The records of particular networks. Each reader gives the fields of a post, or None for any other event."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ufaformer.errors import InputError
from ufaformer.postfile import load_json
from ufaformer_worker.mapping.expressions import Expression

Json = dict[str, Any]


@dataclass(frozen=True)
class Preset:
    read: Callable[[Json], Json | None]
    url_template: str | None = None
    text_is_html: bool = False


def _plain(record: Json) -> Json:
    return {name: record[name] for name in ("id", "text", "image", "images", "language", "deleted") if name in record}


_BLUESKY_POSTS = "app.bsky.feed.post"
# A quote post keeps its own images under `media`. Link cards and videos are left out.
_BLUESKY_RECORD = Expression(
    """record.{
        text: text,
        language: langs,
        images: (embed.media || embed) | (images || items)[].image | [].not_null(ref."$link", cid, '')
    }"""
)


def _bluesky(event: Json) -> Json | None:
    if "kind" not in event and "$type" not in event:
        raise InputError("invalid_post", "the record is not a Bluesky Jetstream event")
    commit = event.get("commit") or event.get("payload")  # the first version of Jetstream, or the second
    if not isinstance(commit, dict) or commit.get("collection") != _BLUESKY_POSTS:
        return None
    author, key = event.get("did") or commit.get("did"), commit.get("rkey")
    uri = f"at://{author}/{_BLUESKY_POSTS}/{key}" if author and key else None
    return {"id": uri, "deleted": commit.get("operation") == "delete", **(_BLUESKY_RECORD(commit) or {})}


# A boost is reported as its original. An image that the server is still processing has no URL yet.
_MASTODON_STATUS = Expression(
    """(reblog || @).{
        id: id,
        text: content,
        language: language,
        images: media_attachments[?type == 'image'].not_null(url, remote_url, '')
    }"""
)


def _mastodon(record: Json) -> Json | None:
    if "event" in record:
        payload = record.get("payload")
        if record["event"] == "delete":
            return {"id": payload, "deleted": True}
        if record["event"] not in ("update", "status.update"):  # a new status, and an edit
            return None
        # Decoded in place, so that the user's own expressions can reach into it.
        record["payload"] = load_json(payload) if isinstance(payload, str) else payload
        record = record["payload"]
    if not isinstance(record, dict) or "media_attachments" not in record:
        raise InputError("invalid_post", "the record is not a Mastodon status or stream event")
    status: Json | None = _MASTODON_STATUS(record)
    return status


PRESETS: dict[str | None, Preset] = {
    None: Preset(_plain),
    "bluesky": Preset(_bluesky, "https://cdn.bsky.app/img/feed_fullsize/plain/{did || payload.did}/{image}@jpeg"),
    "mastodon": Preset(_mastodon, text_is_html=True),
}
