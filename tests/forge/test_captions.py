from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng

from ufaformer_trainer.forge.captions import CaptionIndex, strip_punctuation
from ufaformer_trainer.forge.lexicon import lexicon
from ufaformer_trainer.forge.sentiment import flip
from ufaformer_trainer.forge.sources import Source

NEUTRAL = "The minister walks to a meeting with local farmers in Leeds on Monday"
TOKENS = [*NEUTRAL.split(), "won", "(sad)", "WIN", "Great,", "an", "don't", "café", "🙂", "—", "#tag", "2024"]


def flips(text, count=200):
    return [flip(text, default_rng(seed)) for seed in range(count)]


def new_words(wording):
    return [strip_punctuation(wording.text.split()[at]).lower() for at in wording.positions]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(TOKENS), st.sampled_from([" ", "  ", "\n", "\xa0", "\x1f"]))), st.integers(0))
def test_positions_mark_every_new_word_and_no_other(pieces, seed):
    text = " " + "".join(token + space for token, space in pieces)
    if wording := flip(text, default_rng(seed)):
        assert 1 <= len(wording.positions) <= 3
        assert set(new_words(wording)) <= lexicon().senses.keys() | lexicon().opposites.keys()
        original = iter(text.split())
        assert all(word in original for at, word in enumerate(wording.text.split()) if at not in wording.positions)


@pytest.mark.parametrize(
    ("text", "positive"), [("Fans celebrate in the square", False), ("Three died in the town", True)]
)
def test_new_words_pull_against_the_caption(text, positive):
    senses = lexicon().senses
    assert {senses[word][1] for wording in flips(text) for word in new_words(wording)} == {positive}


def test_a_neutral_caption_is_always_forged_and_keeps_its_length_on_average():
    lengths = [len(wording.text.split()) for wording in flips(NEUTRAL, 1000)]
    assert abs(np.mean(lengths) - len(NEUTRAL.split())) < 0.1


def test_casing_and_punctuation_give_nothing_away():
    for wording in flips('Happy crowds (and children) cheer the "great" team.'):
        assert wording.text[0].isupper()
        assert wording.text[1:].islower()
        assert [char for char in wording.text if not char.isalpha() and char != " "] == list('()"".')


@pytest.mark.parametrize("text", ["", "Great win", "市長 が 選挙 に 勝った", "Angela Dorothea Merkel"])
def test_captions_with_too_little_english_are_left_alone(text):
    assert flip(text, default_rng(0)) is None


def test_the_lexicon_inflects_its_words():
    words = lexicon().senses.keys()
    assert {"won", "winning", "dying", "denies", "denied", "crashes", "celebrating", "victories", "heroes"} <= words
    assert not {"wined", "dieing", "denyed", "crashs", "chaoses", "heros"} & words


def test_a_swap_takes_a_related_caption_and_marks_the_words_that_differ():
    texts = ["The mayor opens a bridge.", "A mayor visits the school", "Dogs run on sand", "the mayor opens a bridge"]
    sources = [Source("", str(number), "photo.jpg", Path(), (text,)) for number, text in enumerate(texts)]
    swaps = [CaptionIndex(sources).swap(sources[0], texts[0], str, default_rng(seed)) for seed in range(100)]
    made = [(wording.text, wording.positions) for wording in swaps if wording]
    assert set(made) == {(texts[1], (2, 4)), (texts[2], (0, 1, 2, 3))}
    assert made.count((texts[1], (2, 4))) > 2 * made.count((texts[2], (0, 1, 2, 3)))


def test_a_photo_is_never_given_another_of_its_own_captions():
    source = Source("", "photo", "photo.jpg", Path(), ("A brown dog runs", "A brown dog jumps"))
    assert CaptionIndex([source]).swap(source, source.captions[0], str, default_rng(0)) is None
