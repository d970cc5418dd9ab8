"""The text that a reader sees in a post's HTML."""

import html
import re

from ufaformer.errors import InputError
from ufaformer.limits import MAX_HTML_CHARS

# Servers sanitise posts down to a few inline and block tags. html.parser takes quadratic time on unclosed ones.
_TAG = re.compile(r"""</?([a-z][a-z0-9]*+|!)(?:"[^"<]*+"|[^<>])*+>""", re.IGNORECASE)
# Mastodon hides the scheme and the tail of a link in spans of class "invisible".
_HIDDEN = re.compile(r"""<span class=["']invisible["']>[^<]*+</span>|<(script|style)\b[^<>]*+>[^<]*+</\1>""")
_BREAKS = {"br": "\n", "li": "\n"} | dict.fromkeys(
    ("p", "div", "blockquote", "pre", "ul", "ol", "h1", "h2", "h3", "h4", "h5", "h6"), "\n\n"
)
_BLANK_LINES = re.compile(r"\n{3,}")


def visible_text(markup: str) -> str:
    """The text without its tags and with entities decoded. One blank line parts paragraphs."""
    if len(markup) > MAX_HTML_CHARS:
        raise InputError("record_too_large", f"the caption's HTML is over the limit of {MAX_HTML_CHARS:,} characters")
    text = _TAG.sub(lambda tag: _BREAKS.get(tag[1].lower(), ""), _HIDDEN.sub("", markup))
    try:
        return html.unescape(_BLANK_LINES.sub("\n\n", text)).strip()
    except ValueError:
        raise InputError("invalid_post", "the caption's HTML has an entity with too many digits") from None
