import io

import pypdfium2
import pytest

from actors.features.knowledge.formats.blocks import Note, Unreadable
from actors.features.knowledge.formats.detection import blocks_of
from actors.features.knowledge.formats.passages import PASSAGE_BYTES, passages_of
from tests.features.knowledge import samples


def read(name, data):
    found = passages_of(blocks_of(io.BytesIO(data), name, ""))
    return [each.text if isinstance(each, Note) else (each.place, each.text) for each in found]


def test_a_pdf_is_read_by_page_whatever_its_name():
    data = samples.pdf("Café au lait is wonder-\nful today", "", "The end " + ". " * 40 + "9")
    assert read("notes.txt", data) == [
        ("page 1", "Café au lait is wonderful today"),
        ("page 3", "The end ... 9"),
    ]


def test_scanned_pages_among_others_are_named():
    document = pypdfium2.PdfDocument(samples.pdf("Typed"))
    document.import_pages(pypdfium2.PdfDocument(samples.picture("PDF")))
    assert set(read("a.pdf", samples.saved(document.save))) == {
        ("page 1", "Typed"),
        "These pages are scans or pictures, and cannot be searched: 2.",
    }


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (samples.picture("PDF"), "is a scan"),
        (samples.locked_pdf(), "locked with a password"),
        (b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "locked with a password"),
        (b"\xd0\xcf\x11\xe0" + "WordDocument".encode("utf-16-le"), "Save it as PDF"),
        (bytes(range(256)) * 9, "cannot be read"),
    ],
    ids=["scan", "locked", "locked-office", "doc", "binary"],
)
def test_what_cannot_be_read_says_why(data, reason):
    with pytest.raises(Unreadable, match=reason):
        read("file", data)


def test_word_gives_the_text_as_it_is_after_tracked_changes():
    changed = (
        "<w:del><w:r><w:delText>Ten</w:delText></w:r></w:del><w:ins><w:r><w:t>Nine</w:t></w:r>"
        "</w:ins><w:sdt><w:sdtContent><w:r><w:t> hens</w:t></w:r></w:sdtContent></w:sdt>"
    )
    text = "Feeding\nHens eat at dawn.\nBarley | 4 kg\nNine hens"
    assert read("a.docx", samples.word(changed)) == [("Feeding", text)]


def test_word_gives_pages_if_the_file_says_where_they_begin():
    data = samples.word("<w:r><w:t>Before</w:t><w:lastRenderedPageBreak/><w:t>After</w:t></w:r>")
    (first, text), second = read("a.docx", data)
    assert (first, text[-6:], second) == ("page 1", "Before", ("page 2", "After"))


def test_slides_have_their_groups_charts_and_notes():
    assert read("a.pptx", samples.slides()) == [
        ("slide 1", "Eggs"),
        ("slide 2", "In a group\n | May\nLaid | 31.5\nPause here."),
    ]


def test_a_workbook_gives_values_under_their_header_and_the_sheets_own_row_numbers():
    assert read("a.xlsx", samples.workbook()) == [
        ("sheet Costs, row 2", "Costs of the year"),
        ("sheet Costs, row 5", "Item | Day | Price\nStraw | 2024-03-01 | 0.3"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ['A,B\nCafé,"1,5"', "A;B\r\nCafé;1,5\r\n", "sep=;\nA;B\nCafé;1,5"])
def test_csv_as_spreadsheets_save_it(text, encoding):
    assert read("a.csv", text.encode(encoding)) == [("row 2", "A | B\nCafé | 1,5")]


def test_every_passage_of_a_table_has_its_header():
    passages = read("a.csv", b"hen,eggs\n" + b"Ada,12\n" * 500)
    assert all(text.startswith("hen | eggs\nAda | 12") for _, text in passages)
    assert passages[-1][0].endswith("to 501")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Куры несут яйца каждое утро, и мы собираем их до завтрака.", "cp1251"),
        ("にわとりは毎朝たまごを産みます。朝食の前に集めます。", "shift_jis"),
        ("Größe: 5 €, “naïve” façade", "cp1252"),
    ],
)
def test_text_in_older_encodings(text, encoding):
    assert read("a.txt", text.encode(encoding)) == [("", text)]


def test_html_gives_what_a_browser_shows():
    page = b"""<html><style>p{}</style><h2>Care
    &amp; feed</h2><p>Fresh <b>wa</b>ter<script>no()</script><p hidden>No</p>
    <table><tr><td>Oats<td>2</table>"""
    assert read("page", page) == [("Care & feed", "Care & feed\nFresh water\nOats | 2")]


def test_markdown_is_cited_by_heading():
    text = b"Intro\n# Setup\n```sh\n# a comment\n```\n## Use\nRun."
    assert [place for place, _ in read("a.md", text)] == ["", "Setup", "Use"]


@pytest.mark.parametrize("text", ["One sentence here. " * 300, "鶏" * 3000, "x" * 5000])
def test_long_text_is_cut_up_with_nothing_lost(text):
    passages = [passage for _, passage in read("a.txt", text.encode())]
    assert max(len(each.encode()) for each in passages) <= PASSAGE_BYTES
    assert "".join("".join(passages).split()) == "".join(text.split())


def test_a_stray_zero_byte_is_dropped():
    assert read("a.txt", b"Padded\0" + b" text" * 20) == [("", "Padded" + " text" * 20)]
