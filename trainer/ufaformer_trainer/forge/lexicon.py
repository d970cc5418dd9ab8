"""Sentiment-bearing English words, in all their forms."""

import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

from numpy.random import Generator

Form = Literal["verb", "verb-s", "verb-ed", "verb-ing", "noun", "noun-s", "adjective", "adverb"]
FORMS: dict[str, tuple[Form, ...]] = {
    "adjective": ("adjective",),
    "adverb": ("adverb",),
    "noun": ("noun", "noun-s"),
    "verb": ("verb", "verb-s", "verb-ed", "verb-ing"),
}


@dataclass(frozen=True)
class Lexicon:
    words: dict[tuple[Form, bool], list[str]]  # by form, and by whether they are positive
    senses: dict[str, tuple[Form, bool]]
    opposites: dict[str, list[str]]

    def draw(self, form: Form, positive: bool, rng: Generator) -> str:
        """A word of this form and polarity; common ones come up more often."""
        words = self.words[form, positive]
        return words[int(len(words) * rng.random() ** 2)]


@cache
def lexicon() -> Lexicon:
    table = tomllib.loads((files(__package__) / "lexicon.toml").read_text(encoding="utf-8"))
    words: dict[tuple[Form, bool], list[str]] = {}
    senses: dict[str, tuple[Form, bool]] = {}
    opposites = defaultdict(list)
    for part, forms in FORMS.items():
        irregular = table[part].get("irregular", {}) | {w: [w] for w in table[part].get("uncountable", "").split()}
        for form in forms:
            for positive in (True, False):
                bases = table[part]["positive" if positive else "negative"].split()
                words[form, positive] = [_inflect(base, form, irregular) for base in bases]
                senses = dict.fromkeys(words[form, positive], (form, positive)) | senses
            for pair in table[part]["opposites"].split():
                good, bad = (_inflect(base, form, irregular) for base in pair.split(":"))
                opposites[good].append(bad)
                opposites[bad].append(good)
    return Lexicon(words, senses, dict(opposites))


def _inflect(base: str, form: Form, irregular: dict[str, list[str]]) -> str:
    stem = re.sub(r"(?<=[^aeiou])y$", "ie", base)
    if form == "noun-s" and base in irregular:
        return irregular[base][0]
    if form in {"verb-s", "noun-s"}:
        return stem + ("es" if stem.endswith(("s", "sh", "ch", "x")) else "s")
    if form == "verb-ed":
        return irregular[base][0] if base in irregular else stem.removesuffix("e") + "ed"
    if form == "verb-ing":
        return irregular[base][1] if base in irregular else base.removesuffix("e") + "ing"
    return base
