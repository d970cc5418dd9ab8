"""Caption swaps: a photo gets the caption of a related post."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.random import Generator

from ufaformer_schemas import Kind
from ufaformer_trainer.forge.sources import Source

ATTEMPTS = 8
MIN_TOPIC_LETTERS = 4


@dataclass(frozen=True)
class Wording:
    """A caption, and which of its words, as indices into `text.split()`, were manipulated."""

    text: str
    kind: Kind | None = None
    positions: tuple[int, ...] = ()


def strip_punctuation(text: str) -> str:
    return " ".join("".join(char for char in text if unicodedata.category(char)[0] != "P").split())


def _plain(word: str) -> str:
    return strip_punctuation(word).casefold()


def new_words(swapped: str, true: str) -> tuple[int, ...]:
    """The words that a swap marks: those that the true caption lacks."""
    known = {"", *_plain(true).split()}
    return tuple(at for at, word in enumerate(swapped.split()) if _plain(word) not in known)


class CaptionIndex:
    """The photos' captions, by the words that they use."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._captions = [(source.group, text) for source in sources if source.image for text in source.captions]
        self._by_word: dict[str, list[int]] = defaultdict(list)
        for index, (_, text) in enumerate(self._captions):
            for word in _topics(text):
                self._by_word[word].append(index)

    def swap(self, source: Source, text: str, tidy: Callable[[str], str], rng: Generator) -> Wording | None:
        """Another photo's caption, one that shares a word with `text` if possible, with its new words marked."""
        topics = [word for word in _topics(text) if word in self._by_word]
        own = {_plain(each) for each in source.captions}
        for attempt in range(ATTEMPTS):
            related = topics and attempt < ATTEMPTS // 2
            pool = self._by_word[topics[rng.integers(len(topics))]] if related else range(len(self._captions))
            group, other = self._captions[pool[rng.integers(len(pool))]]
            other = tidy(other)
            positions = new_words(other, text)
            if positions and group != source.group and _plain(other) not in own:
                return Wording(other, "text_swap", positions)
        return None


def _topics(text: str) -> list[str]:
    return sorted({word for word in _plain(text).split() if len(word) >= MIN_TOPIC_LETTERS})
