"""A caption to windows of tokens, and the model's words back to places in the text as posted."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import regex
from tokenizers import Tokenizer

from ufaformer.languages import Languages
from ufaformer.limits import MAX_CAPTION_CHARS, MAX_CAPTION_TOKENS
from ufaformer_schemas import Reason, Word, well_formed

_CHUNK = re.compile(r"\S+")  # the pieces of str.split(), with their places
# A letter or digit that is visible and is not the base of an emoji, as the 1 of a keycap is.
_LETTER = r"[[\p{Alphabetic}\p{N}]--\p{Default_Ignorable_Code_Point}](?![\ufe0f\u20e3])"
_WORD = regex.compile(rf"(?V1s){_LETTER}(?:.*{_LETTER})?[\p{{M}}--\p{{Variation_Selector}}]*")
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}+")
# WordPiece turns a whole word into [UNK] for one such character in it.
_PICTOGRAPH = regex.compile(r"[\p{So}\p{Me}\p{Extended_Pictographic}\p{Emoji_Modifier}]+")


@dataclass(frozen=True)
class Span:
    """A word without the punctuation and emoji around it, in code points of the posted text."""

    start: int
    end: int
    index: int  # into text.split()


@dataclass(frozen=True)
class Window:
    """One pass of the text encoder: [CLS], tokens, [SEP]."""

    ids: tuple[int, ...]
    words: tuple[int, ...]  # for each token, an index into Caption.spans, or -1


@dataclass(frozen=True)
class Caption:
    """A caption ready for the model. When nothing is read, its one window is just [CLS] [SEP]."""

    text: str
    windows: tuple[Window, ...]
    spans: tuple[Span, ...]
    read: tuple[int, int] | None
    reason: Reason | None


@dataclass(frozen=True)
class _Chunk:
    """One whitespace-separated piece of a caption."""

    end: int
    span: Span | None
    tokens: list[tuple[int, bool]]  # each id, and whether it is part of the span


class CaptionReader:
    """Reads captions for one bundle. Thread safe."""

    def __init__(self, tokenizer: Tokenizer, max_tokens: int, languages: Sequence[str]) -> None:
        self._tokenizer = Tokenizer.from_str(tokenizer.to_str())  # a copy, as the next lines change it
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # a typed [SEP] is ordinary text
        self._cls, self._sep = tokenizer.token_to_id("[CLS]"), tokenizer.token_to_id("[SEP]")
        self._room = max_tokens - 2
        self._languages = Languages(languages)

    def read(self, text: str | None, language: str | None = None) -> Caption:
        """Split a caption into windows. `language` is the tag that the post declares, if any."""
        text = text or ""
        head = well_formed(text[:MAX_CAPTION_CHARS])
        if _WORD.search(head) and (objection := self._languages.objection(_plain(head), language)):
            return Caption(text, (self._window([]),), (), None, Reason(code="unsupported_language", message=objection))

        chunks = self._chunks(head)
        cut = len(text) > len(head) and not text[len(head) :].isspace()
        if cut and not (head[-1].isspace() or text[len(head)].isspace()):
            chunks.pop()  # half a word
        spans: list[Span] = []
        windows: list[list[tuple[int, int]]] = [[]]
        end = count = 0
        for chunk in chunks:
            count += len(chunk.tokens)
            if count > MAX_CAPTION_TOKENS:
                cut = True
                break
            self._place([(token, len(spans) if inside else -1) for token, inside in chunk.tokens], windows)
            if chunk.span and any(inside for _, inside in chunk.tokens):
                spans.append(chunk.span)
            end = chunk.end

        reason = None
        if cut:
            limit = f"{MAX_CAPTION_TOKENS:,} tokens or {MAX_CAPTION_CHARS:,} characters"
            reason = Reason(code="caption_truncated", message=f"the caption was read up to the limit of {limit}")
        if not spans:
            return Caption(text, (self._window([]),), (), None, reason)
        return Caption(text, tuple(map(self._window, windows)), tuple(spans), (0, end if cut else len(text)), reason)

    def _chunks(self, text: str) -> list[_Chunk]:
        # Each chunk is tokenized as three parts (before, word, after), so that offsets
        # never depend on what normalisation does to the length of the text.
        chunks, parts = [], []
        for index, match in enumerate(_CHUNK.finditer(text)):
            word = _WORD.search(text, match.start(), match.end())
            start, end = word.span() if word else (match.end(), match.end())
            chunks.append(_Chunk(match.end(), Span(start, end, index) if word else None, []))
            parts += [text[match.start() : start], text[start:end], text[end : match.end()]]
        encoding = self._tokenizer.encode(list(map(_plain, parts)), is_pretokenized=True, add_special_tokens=False)
        origins = cast(list[int], encoding.word_ids)  # only special tokens have None
        for token, part in zip(encoding.ids, origins, strict=True):
            chunks[part // 3].tokens.append((token, part % 3 == 1))
        return chunks

    def _place(self, tokens: list[tuple[int, int]], windows: list[list[tuple[int, int]]]) -> None:
        # Only a chunk that is longer than a window, such as a URL, is split.
        for start in range(0, len(tokens), self._room):
            piece = tokens[start : start + self._room]
            if len(windows[-1]) + len(piece) > self._room:
                windows.append([])
            windows[-1] += piece

    def _window(self, tokens: list[tuple[int, int]]) -> Window:
        ids, words = zip((self._cls, -1), *tokens, (self._sep, -1), strict=True)
        return Window(ids, words)


def locate(text: str, spans_and_scores: Iterable[tuple[Span, float]]) -> list[Word]:
    """Words for a report, in reading order, with offsets in code points, UTF-8 bytes and UTF-16 units."""
    words = []
    at = utf8 = utf16 = 0
    for span, score in sorted(spans_and_scores, key=lambda pair: pair[0].start):
        gap, word = well_formed(text[at : span.start]), well_formed(text[span.start : span.end])
        start_utf8, start_utf16 = utf8 + len(gap.encode()), utf16 + _utf16_units(gap)
        at, utf8, utf16 = span.end, start_utf8 + len(word.encode()), start_utf16 + _utf16_units(word)
        words.append(
            Word(
                text=word,
                start=span.start,
                end=span.end,
                start_utf8=start_utf8,
                end_utf8=utf8,
                start_utf16=start_utf16,
                end_utf16=utf16,
                score=score,
            )
        )
    return words


def _plain(text: str) -> str:
    """The text as the model should see it: decorative letters made ordinary, and no emoji."""
    if text.isascii():
        return text
    return _PICTOGRAPH.sub(" ", _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)))


def _utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2
