import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import BertWordPieceTokenizer, Tokenizer

from ufaformer.limits import MAX_CAPTION_CHARS, MAX_CAPTION_TOKENS
from ufaformer.text import CaptionReader, locate

# The special tokens are not where BERT has them.
LETTERS = string.ascii_lowercase + string.digits
VOCABULARY = ["the", "mayor", "lost", "vote", "cafe", "sep", "cls", *LETTERS, *(f"##{letter}" for letter in LETTERS)]
VOCABULARY += [*string.punctuation, "[SEP]", "[UNK]", "[CLS]", "[PAD]", "[MASK]"]
TOKENIZER = Tokenizer.from_str(BertWordPieceTokenizer({piece: i for i, piece in enumerate(VOCABULARY)}).to_str())
READER = CaptionReader(TOKENIZER, 10, ["en"])


def pieces(text):
    return [" ".join(VOCABULARY[token] for token in window.ids) for window in READER.read(text).windows]


def words(text, reader=READER):
    return locate(text, [(span, 1.0) for span in reader.read(text).spans])


@pytest.mark.parametrize("text", [None, "", " \t\n", "\u200b\u200d\ufeff\u2060", "\u3164\u00a0", "😀 … 1️⃣"])
def test_a_caption_without_words_is_not_read(text):
    caption = READER.read(text, "ru")
    assert (caption.read, caption.reason, caption.spans) == (None, None, ())
    assert pieces(text) == ["[CLS] [SEP]"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("😀mayor, “lost”😀!", ["mayor", "lost"]),
        ("👨‍👩‍👧 🇬🇧vote❤️ 1️⃣lost", ["vote", "lost"]),
        ("the cafe\u0301.", ["the", "cafe\u0301"]),
        ("the mayor 서울 \u1109\u1165 lost", ["the", "mayor", "서울", "\u1109\u1165", "lost"]),
        ("𝐭𝐡𝐞 𝗺𝗮𝘆𝗼𝗿", ["𝐭𝐡𝐞", "𝗺𝗮𝘆𝗼𝗿"]),
        ("(mayor's) U.S.-led #vote", ["mayor's", "U.S.-led", "vote"]),
        ("lost\ud83d \ude00vote", ["lost", "vote"]),
    ],
)
def test_a_word_is_reported_without_what_surrounds_it(text, expected):
    assert [word.text for word in words(text)] == [text[word.start : word.end] for word in words(text)] == expected


def test_an_emoji_and_a_space_move_each_offset_differently():
    [word] = words("😀 mayor")
    assert (word.start, word.start_utf16, word.start_utf8) == (2, 3, 5)


@pytest.mark.parametrize(
    "text", ["𝐓𝐡𝐞 𝓶𝓪𝔂𝓸𝓻", "ＴＨＥ ⓜⓐⓨⓞⓡ", "the😀mayor", "the may\u200bor\ud83d", "Thé ma\u00adyor❤️"]
)
def test_decoration_does_not_change_the_tokens(text):
    assert pieces(text) == ["[CLS] the mayor [SEP]"]


def test_typed_control_tokens_are_ordinary_text():
    assert pieces("[CLS] a[SEP]b") == ["[CLS] [ cls ] a [ sep ] b [SEP]"]
    assert TOKENIZER.encode("[SEP]", add_special_tokens=False).tokens == ["[SEP]"]  # the caller's is unchanged


def test_windows_break_between_words_and_only_a_huge_word_is_split():
    assert pieces("the mayor lost the vote abcd") == [
        "[CLS] the mayor lost the vote [SEP]",
        "[CLS] a ##b ##c ##d [SEP]",
    ]
    assert [window.words for window in READER.read("x" * 10).windows] == [(-1, *[0] * 8, -1), (-1, 0, 0, -1)]


@pytest.mark.parametrize(
    ("text", "end"),
    [
        ("vote " * (MAX_CAPTION_TOKENS + 1), 5 * MAX_CAPTION_TOKENS - 1),
        ("the" + " " * (MAX_CAPTION_CHARS - 5) + "mayor", 3),
    ],
    ids=["tokens", "characters"],
)
def test_past_the_limit_the_range_that_was_read_is_given(text, end):
    caption = READER.read(text)
    assert (caption.reason.code, caption.read, caption.spans[-1].end) == ("caption_truncated", (0, end), end)


def test_a_caption_at_the_limit_is_read_whole():
    assert READER.read("vote " * MAX_CAPTION_TOKENS).reason is None


def test_padding_cannot_make_a_caption_read_as_empty():
    assert READER.read("\u200b" * MAX_CAPTION_CHARS + " the mayor").reason.code == "caption_truncated"


@pytest.mark.parametrize(
    ("text", "tag", "supported"),
    [
        *(
            ("the mayor", tag, True)
            for tag in (None, "", "en", "en-US", "EN_gb", "eng", " en. ", "ｅｎ", "und", "ja,en")
        ),
        ("the mayor of Москва lost", None, True),
        ("𝐭𝐡𝐞 𝐦𝐚𝐲𝐨𝐫", None, True),
        ("der Bürgermeister", "de", False),
        ("der Bürgermeister", "de,fr", False),
        ("Мэр открыл мост", None, False),
        ("Мэр открыл мост", "en", False),
        ("市長が橋を開いた https://example.com/a/long/address @somebody", None, False),
    ],
)
def test_an_unknown_language_or_script_is_not_read(text, tag, supported):
    caption = READER.read(text, tag)
    assert (caption.read is not None) == supported
    assert (caption.reason and caption.reason.code) == (None if supported else "unsupported_language")


def test_a_bundle_reads_the_script_of_its_own_language():
    reader = CaptionReader(TOKENIZER, 10, ["ko-KR"])
    assert [word.text for word in words("시장이 졌다!", reader)] == ["시장이", "졌다"]
    assert reader.read("the mayor").reason.code == "unsupported_language"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text(st.sampled_from([*"ab1 \n,'[é😀𝐚ﬁ한\u0301\u200d\ufe0f\ud83d\x1f\u00a0"]) | st.characters(), max_size=40))
def test_offsets_agree_in_every_encoding_and_every_word_has_a_token(text):
    caption = READER.read(text)
    assert all(len(window.ids) == len(window.words) <= 10 for window in caption.windows)
    assert {word for window in caption.windows for word in window.words} == {-1, *range(len(caption.spans))}
    for span, word in zip(caption.spans, words(text), strict=True):
        posted = text[word.start : word.end]
        utf8, utf16 = (text.encode(name, "surrogatepass") for name in ("utf-8", "utf-16-le"))
        assert posted in text.split()[span.index]
        assert utf8[word.start_utf8 : word.end_utf8] == posted.encode("utf-8", "surrogatepass")
        assert utf16[2 * word.start_utf16 : 2 * word.end_utf16] == posted.encode("utf-16-le", "surrogatepass")
        assert len(word.text) == len(posted)
        assert word.model_dump_json()
