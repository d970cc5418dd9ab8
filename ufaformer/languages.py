"""Whether a caption is in a language that a bundle was trained for."""

import re
import unicodedata
from collections.abc import Sequence

import regex

# Languages that are not listed are taken to be written in Latin letters.
_LANGUAGES_BY_SCRIPT = {
    "Arabic": "ar ckb fa ps sd ug ur",
    "Armenian": "hy",
    "Bengali": "as bn",
    "Cyrillic": "be bg kk ky mk mn ru sr tg tt uk",
    "Devanagari": "hi mr ne",
    "Ethiopic": "am ti",
    "Georgian": "ka",
    "Greek": "el",
    "Gujarati": "gu",
    "Gurmukhi": "pa",
    "Han": "ja ko yue zh",
    "Hangul": "ko",
    "Hebrew": "he yi",
    "Hiragana": "ja",
    "Kannada": "kn",
    "Katakana": "ja",
    "Khmer": "km",
    "Lao": "lo",
    "Malayalam": "ml",
    "Myanmar": "my",
    "Oriya": "or",
    "Sinhala": "si",
    "Tamil": "ta",
    "Telugu": "te",
    "Thai": "th",
    "Tibetan": "bo",
}
_UNDECLARED = {"", "und", "mul", "mis", "zxx", "unknown"}
_LONGEST_TAGS = 256
_ALIASES = {"eng": "en", "english": "en"}
_LETTER = regex.compile(r"\p{L}")
# Links and handles are in Latin letters whatever the language around them.
_ADDRESS = re.compile(r"(?<!\S)(?:@|www\.|https?://)\S+")


class Languages:
    """The languages of one bundle, as BCP 47 tags."""

    def __init__(self, tags: Sequence[str]) -> None:
        self._codes = sorted({_primary(tag) for tag in tags})
        scripts = {script for code in self._codes for script in _scripts(code)} | {"Common"}
        known = "".join(rf"\p{{Script={script}}}" for script in sorted(scripts))
        self._foreign = regex.compile(rf"(?V1)[\p{{L}}--[{known}]]")

    def objection(self, text: str, tag: str | None) -> str | None:
        """Why the text cannot be read, or None if it can. `tag` may list several languages, parted by commas."""
        declared = {_primary(one) for one in (tag or "")[:_LONGEST_TAGS].split(",")} - _UNDECLARED
        trained = f"the bundle was trained for ({', '.join(self._codes)})"
        if declared and declared.isdisjoint(self._codes):
            return f"the post's language is not one that {trained}"
        # Apps fill the tag from the author's settings, so a supported one proves nothing about the text.
        if self._foreign.search(text):
            prose = _ADDRESS.sub("", text)
            if 2 * len(self._foreign.findall(prose)) > len(_LETTER.findall(prose)):
                return f"most of the caption is not in a script that {trained}"
        return None


def _primary(tag: str) -> str:
    code = re.split(r"[\W_]", unicodedata.normalize("NFKC", tag).strip().lower(), maxsplit=1)[0]
    return _ALIASES.get(code, code)


def _scripts(code: str) -> list[str]:
    return [script for script, codes in _LANGUAGES_BY_SCRIPT.items() if code in codes.split()] or ["Latin"]
