import pytest

from actors.features.voice.sentences import Sentences


def split(text, size):
    sentences = Sentences()
    found = [s for at in range(0, len(text), size) for s in sentences.add(text[at : at + size])]
    return found + sentences.finish()


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        (
            "2*3*4 is **24**. It is 24",
            ["2\N{MULTIPLICATION SIGN}3\N{MULTIPLICATION SIGN}4 is 24.", "It is 24"],
        ),
        ("Go if a<b and c>d.", ["Go if a<b and c>d."]),
        ("Dr. Lee paid 3.50 euros. Why?", ["Dr. Lee paid 3.50 euros.", "Why?"]),
        ("42.", ["42."]),
        ("No", ["No"]),
        ("# Plan\r\n- Buy *eggs*\r\n- Run `ls`\r\n---", ["Plan", "Buy eggs", "Run ls"]),
        ("See [the map](https://example.com/a.b).", ["See the map."]),
        ("Try:\n```python\nprint(1)\nx\n```\nDone.", ["Try:", "Done."]),
        ("你好。今天很好。", ["你好。", "今天很好。"]),
        ("Is 2 < 3 & 4 > 1?", ["Is 2 < 3 & 4 > 1?"]),
        ("… 🙂", []),
    ],
)
def test_markdown_becomes_plain_sentences_however_it_arrives(text, spoken, size):
    assert split(text, size) == spoken


@pytest.mark.parametrize("word", ["word ", "x"])
def test_text_with_no_end_is_said_in_pieces_that_a_model_takes(word):
    pieces = split(word * 5000, 100_000)

    assert max(map(len, pieces)) < 700
    assert "".join(pieces).replace(" ", "") == word.strip() * 5000
