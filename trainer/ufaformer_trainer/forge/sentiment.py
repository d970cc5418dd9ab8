"""Sentiment flips: one to three words of a caption give way to words that pull the other way.

Style-transfer models make such edits loosely, so the new word fits its slot's grammar more often than its sense.
"""

import re
from dataclasses import dataclass

from numpy.random import Generator

from ufaformer_trainer.forge.captions import Wording
from ufaformer_trainer.forge.lexicon import Form, lexicon

WORD = re.compile(r"(\W*)([A-Za-z]+)(\W*)")
DETERMINERS = {"a", "an", "the", "his", "her", "their", "its", "this", "these", "my", "our", "your", "some", "most"}
AUXILIARIES = {"is", "are", "was", "were", "be", "been", "being", "has", "have", "had"}
MODALS = {"to", "will", "would", "can", "could", "may", "might", "should", "must", "not"}
PREPOSITIONS = {"in", "on", "at", "of", "for", "with", "from", "by", "after", "during", "over", "about", "as", "into"}
LINKS = {"and", "or", "but", "that", "which", "who", "when", "while", "he", "she", "it", "they", "we", "i", "you"}
GRAMMAR = DETERMINERS | AUXILIARIES | MODALS | PREPOSITIONS | LINKS
MIN_WORDS = 3


@dataclass
class Slot:
    """A word of the caption with the punctuation and space around it. `word` is empty where it is not plain letters."""

    before: str
    word: str
    after: str
    edited: bool = False


def flip(text: str, rng: Generator) -> Wording | None:
    """The caption with its sentiment turned, or None where it is too short or has no English word."""
    slots = [_slot(token, space) for token, space in re.findall(r"(\S+)(\s*)", text)]
    plain = [slot.word.lower() for slot in slots]
    senses = lexicon().senses
    if len(slots) < MIN_WORDS or not any(word in GRAMMAR or word in senses for word in plain):
        return None
    # A capitalised word in mid-sentence is a name, whatever it means.
    loaded = [at for at, slot in enumerate(slots) if plain[at] in senses and (at == 0 or slot.word.islower())]
    mood = sum(1 if senses[plain[at]][1] else -1 for at in loaded)
    positive = mood < 0 if mood else bool(rng.random() < 0.5)
    against = [at for at in loaded if senses[plain[at]][1] != positive]
    rng.shuffle(against)
    for _ in range(min(int(rng.choice([1, 2, 3], p=[0.62, 0.28, 0.1])), len(slots) // MIN_WORDS)):
        if against and rng.random() < 0.8:
            _reverse(slots, against.pop(), positive, rng)
        else:
            _colour(slots, positive, rng)
    return _join(text[: len(text) - len(text.lstrip())], slots)


def _slot(token: str, space: str) -> Slot:
    match = WORD.fullmatch(token)
    return Slot(match[1], match[2], match[3] + space) if match else Slot(token, "", space)


def _reverse(slots: list[Slot], at: int, positive: bool, rng: Generator) -> None:
    """Replaces a word that carries sentiment with its antonym, or with any word of the opposite polarity."""
    if slots[at].edited:
        return
    word, words = slots[at].word.lower(), lexicon()
    antonyms = [each for each in words.opposites.get(word, ()) if _agrees(slots, at, each)]
    if antonyms and rng.random() < 0.35:
        _write(slots[at], antonyms[rng.integers(len(antonyms))])
    else:
        _write(slots[at], _draw(slots, at, words.senses[word][0], positive, rng))


def _colour(slots: list[Slot], positive: bool, rng: Generator) -> None:
    """Puts a word that carries sentiment at a neutral place: before a word, in place of it, or in place of two."""
    free = [at for at, slot in enumerate(slots) if slot.word and not slot.edited]
    common = [at for at in free if slots[at].word.islower()]
    content = [at for at in common if slots[at].word not in GRAMMAR]
    places = (content if rng.random() < 0.8 else []) or (common if rng.random() < 0.8 else []) or free
    if not places:
        return
    at = places[rng.integers(len(places))]
    slot, chance = slots[at], rng.random()
    if chance < 0.15 and at in content and not slot.before:
        form: Form = "adverb" if _guess_form(slots, at, rng).startswith("verb") else "adjective"
        slot.word, slot.edited = f"{_draw(slots, at, form, positive, rng)} {slot.word}", True
        return
    _write(slot, _draw(slots, at, _guess_form(slots, at, rng), positive, rng))
    # As many words are dropped as are inserted, so that length gives nothing away.
    if chance > 0.85 and at + 1 in common and slot.after.isspace() and not slots[at + 1].before:
        slot.after = slots[at + 1].after
        slots[at + 1] = Slot("", "", "", edited=True)


def _guess_form(slots: list[Slot], at: int, rng: Generator) -> Form:
    """A form that could stand here, from the word's ending and its neighbours."""
    word = slots[at].word.lower()
    previous = slots[at - 1].word if at else ""
    following = slots[at + 1].word.lower() if at + 1 < len(slots) else ""
    after_name = previous.istitle() and previous.lower() not in GRAMMAR
    ends_phrase = not following or following in GRAMMAR
    verbs: tuple[Form, ...] = ("verb-s", "verb-ed", "verb-ing", "verb")
    if word in GRAMMAR:
        return "adjective" if word in DETERMINERS else verbs[rng.integers(len(verbs))]
    endings: dict[str, Form] = {"ly": "adverb", "ed": "verb-ed", "ing": "verb-ing"}
    for ending, form in endings.items():
        if word.endswith(ending):
            return form
    if previous in MODALS:
        return "verb"
    if previous in AUXILIARIES:
        return "verb-ed" if rng.random() < 0.5 else "adjective"
    if word.endswith("s") and not word.endswith("ss"):
        return "verb-s" if after_name else "noun-s"
    if after_name and ends_phrase:
        return verbs[rng.integers(len(verbs))]
    return "noun" if ends_phrase else "adjective"


def _agrees(slots: list[Slot], at: int, word: str) -> bool:
    article = slots[at - 1].word.lower() if at else ""
    return article not in {"a", "an"} or (article == "an") == (word[0] in "aeiou")


def _draw(slots: list[Slot], at: int, form: Form, positive: bool, rng: Generator) -> str:
    while True:
        word = lexicon().draw(form, positive, rng)
        if word != slots[at].word.lower() and (_agrees(slots, at, word) or rng.random() < 0.02):
            return word


def _write(slot: Slot, word: str) -> None:
    shouted = len(slot.word) > 1 and slot.word.isupper()
    slot.word = word.upper() if shouted else word.capitalize() if slot.word[0].isupper() else word
    slot.edited = True


def _join(indent: str, slots: list[Slot]) -> Wording | None:
    pieces, positions, count = [indent], [], 0
    for slot in slots:
        pieces.append(slot.before + slot.word + slot.after)
        if slot.edited and slot.word:
            positions.append(count)  # of an inserted word and the one that it precedes, only the first is new
        count += len(pieces[-1].split())
    return Wording("".join(pieces), "text_attribute", tuple(positions)) if positions else None
