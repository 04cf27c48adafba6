"""Messages in the forms in which mail programs write them."""

import base64
import encodings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from actors.errors import InvalidInput, LimitExceeded
from actors.features.files.paths import checked_path
from actors.ingress.email.body_text import of_html, without_history
from actors.ingress.email.reading import read

FROM = b"From: Ada <ada@example.org>\n"
HTML = b"Content-Type: text/html\n\n"
NESTED = b"Content-Type: multipart/mixed; boundary=%d\n\n--%d\n"


def arrival(raw):
    return read(raw.replace(b"\n", b"\r\n"), "ada@example.org")


def multipart(kind, *parts, boundary=b"b"):
    body = b"".join(b"--%b\n%b\n" % (boundary, part) for part in parts)
    return b"Content-Type: multipart/%b; boundary=%b\n\n%b--%b--\n" % (
        *(kind, boundary, body, boundary),
    )


@pytest.mark.parametrize(
    ("charset", "codec", "text"),
    [
        ("utf-8", "utf-8", "Grüße 👋"),
        ("ISO-8859-1", "cp1252", "“Grüße” für 5 €"),
        ("gb2312", "gbk", "你好，朱镕基"),  # noqa: RUF001
        ("iso-2022-jp", "iso-2022-jp", "こんにちは"),
        ("Shift_JIS", "cp932", "注文①"),
        ("ks_c_5601-1987", "cp949", "안녕 똠방"),
        ("koi8-r", "koi8-r", "Привет"),
        ("windows-874", "cp874", "สวัสดี"),
        ("ISO-8859-8-I", "iso8859-8", "שלום"),
        ("us-ascii", "utf-8", "Grüße"),
        ("unknown-8bit", "cp1252", "Viele Grüße aus Köln"),
        ("hex", "utf-8", "Grüße"),
    ],
)
@pytest.mark.parametrize("encoding", [b"8bit", b"Base64 ", b"quoted-printable"])
def test_each_encoding(charset, codec, text, encoding):
    data = text.encode(codec)
    quoted = b"=\n".join(b"=%02X" % byte for byte in data)
    body = {b"8bit": data, b"quoted-printable": quoted}.get(encoding, base64.b64encode(data))
    head = b"Subject: =?%b?B?%b?=\n" % (charset.encode(), base64.b64encode(data))
    head += b'Content-Type: text/plain; charset="%b"\n' % charset.encode()

    email = arrival(FROM + head + b"Content-Transfer-Encoding: %b\n\n%b\n" % (encoding, body)).email

    assert (email.subject, email.text) == (text, text)


@pytest.mark.parametrize(
    ("written", "subject"),
    [
        (b"Re: =?utf-8?Q?Gr=C3?=\n =?utf-8?Q?=BC=C3=9Fe?= an\n\talle", "Re: Grüße an alle"),
        ("Grüße =?utf-8?q?=C3=A9?=".encode(), "Grüße é"),
        (b"=?utf-8?q?a=0D=0ABcc:_b?=", "a Bcc: b"),
        (b"=?utf-8?b?A?=", "=?utf-8?b?A?="),
    ],
)
def test_subjects(written, subject):
    assert arrival(FROM + b"Subject: " + written + b"\n\nHi").email.subject == subject


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (b'"Lovelace, Ada" <ada@Example.ORG>', "Lovelace, Ada"),
        (b"ada@example.org (Ada)", "Ada"),
        ("Adá <ada@example.org>".encode(), "Adá"),
        (b"J\xf6rg <ada@example.org>", "Jörg"),
        (b"M\xfcller <ada@example.org>", "Müller"),
        (b"=?utf-8?q?=3Cboss=40example.org=3E?= <ada@example.org>", "<boss@example.org>"),
    ],
)
def test_senders(written, name):
    email = arrival(b"From: " + written + b"\n\nHi").email

    assert (email.sender, email.sender_name) == ("ada@example.org", name)


def test_a_contact_form_writes_for_the_person_in_reply_to():
    email = arrival(b"From: no-reply@example.org\nReply-To: Bob <bob@example.org>\n\nHi").email

    assert (email.sender, email.sender_name, email.automatic) == ("bob@example.org", "Bob", False)


@pytest.mark.parametrize(
    "inner",
    [b"Subject:  a\n\tb\n\nFrom c", b"Content-Type: multipart/mixed; boundary=x\n\n\xfe"],
)
@pytest.mark.parametrize("encoding", [b"8bit", b"base64"])
def test_a_forwarded_message_keeps_its_bytes(inner, encoding):
    data = inner.replace(b"\n", b"\r\n")
    head = b"Content-Type: message/rfc822\nContent-Transfer-Encoding: %b\n\n" % encoding
    part = head + (base64.b64encode(data) if encoding == b"base64" else inner)

    assert [each.data for each in arrival(FROM + multipart(b"mixed", part)).attachments] == [data]


@pytest.mark.parametrize(
    "content_type", [b"text/plain; charset*=a; charset*0=b", b"multipart/mixed; boundary*=idna''b"]
)
def test_a_damaged_parameter_does_not_hide_the_text(content_type):
    assert arrival(FROM + b"Content-Type: %b\n\n--b\n\nHi" % content_type).email.text.endswith("Hi")


def test_made_up_charsets_are_not_remembered():
    head = b"Subject: =?made-up-1?q?a?=\nContent-Type: text/plain; charset*=made-up-2''made-up-3"

    assert arrival(FROM + head + b"\n\nHi").email.text == "Hi"
    assert not [name for name in encodings._cache if name.startswith("made")]


def test_a_page_full_of_unseen_elements_is_read():
    """If each were removed from the text around it, this would run past the test's time limit."""
    words = "x" * 150
    html = f"<br style='display:none'>{words}<br hidden>{words}" * 40_000

    assert len(of_html(f"<body>{html}")) == 80_000 * len(words)


def test_an_unseen_cell_leaves_no_gap():
    assert of_html("<table><tr><td>a<td hidden>b<td style='display:none'>c<td>d") == "a | d"


def test_flowed_lines_are_joined():
    head = FROM + b"Content-Type: text/plain; format=flowed"

    assert arrival(head + b"\n\nOne \ntwo\n From\n> a \n> b\n-- \nAda").email.text == (
        "One two\nFrom\n> a b\n-- \nAda"
    )
    assert arrival(head + b"; DelSp=Yes\n\nun \nbroken").email.text == "unbroken"


def test_html_alone_becomes_text():
    html = b"""<html><head><title>T</title><style>p {color: red}</style></head><body>
        <div style="display: none">Preview</div><p>Caf&eacute; &amp; <b>tea</b><br>at
        <a href="https://example.org/x">ours</a></p><table><tr><td>Kite<td>2</table>"""
    raw = multipart(b"alternative", b"\n ", b"Content-Type: text/html\n\n" + html)

    email = arrival(FROM + raw).email

    assert email.text == "Café & tea\nat ours <https://example.org/x>\nKite | 2"
    assert email.html == html.decode()


def test_parts_around_attachments_are_one_text():
    picture = b"Content-Type: image/png\nContent-Disposition: inline;\n filename*0*=utf-8''M%C3%A4;"
    raw = multipart(
        b"mixed",
        multipart(b"alternative", b"\nBefore", b"Content-Type: text/html\n\n<p>B", boundary=b"c"),
        picture + b" filename*1*=rz.png\nContent-Transfer-Encoding: base64\n\niVBORw==",
        b"\nAfter",
        b'Content-Type: text/plain; name="=?utf-8?q?=C3=A9.txt?="\n\nnotes',
        b"Content-Type: message/rfc822\n\nSubject: Gr\xc3\xbc\xc3\x9fe\n\nInner \xc3\xa9",
        b"Content-Type: application/pgp-signature\n\nsigned",
    )

    found = arrival(FROM + raw)

    assert found.email.text == "Before\n\nAfter"
    assert [(each.name, each.media_type) for each in found.attachments] == [
        *(("März.png", "image/png"), ("é.txt", "text/plain"), ("message.eml", "message/rfc822"))
    ]
    assert [each.data for each in found.attachments[:2]] == [b"\x89PNG", b"notes"]
    assert arrival(FROM + found.attachments[2].data).email.subject == "Grüße"
    assert arrival(FROM + found.attachments[2].data).email.text == "Inner é"


NEW = "Yes, please.\nThe blue one:"
OUTLOOK = "From: Help <help@a.test>\nSent: Monday, 4 January 2027 10:00\nTo: Ada\nSubject: Re: 7"


@pytest.mark.parametrize(
    "history",
    [
        "\n\nOn Mon, Jan 4, 2027 at 10:00 AM Help <\nhelp@a.test> wrote:\n\n> Which?\n>\n",
        "\n\n> On 4 Jan 2027, at 10:00, Help <help@a.test> wrote:\n> \n> Which?",
        "\n\nAm 04.01.27 um 10:00 schrieb help@a.test:\n> Which?",
        "\n\nOn 1/4/27 10:00, Help wrote:\n> Which?",
        "\n\n2027年1月4日(月) 10:00 Help <help@a.test>:\n\n> Which?",
        "\n> Which?",
        f"\n{'_' * 32}\n{OUTLOOK}\n\nWhich?",
        f"\n\n-----Original Message-----\n{OUTLOOK}\n\nWhich?",
        f"\n{OUTLOOK}\nWhich?",
        "\n\nDe : help@a.test\nEnvoyé : 4 janvier 2027\nÀ : Ada\nObjet : 7\n\nWhich?",
    ],
)
def test_quoted_history_is_left_out(history):
    assert without_history(NEW + history, "a.test") == NEW


def test_lines_that_end_in_a_carriage_return():
    assert read(b"From: ada@example.org\r\rOne\rTwo\r", None).email.text == "One\nTwo"


def test_history_in_html_is_left_out():
    html = """<div dir="ltr">Yes.</div><br><div class="gmail_quote"><div class="gmail_attr">On
        Mon, Jan 4, 2027 &lt;<a href="mailto:help@a.test">help@a.test</a>&gt; wrote:<br></div>
        <blockquote>Which?<blockquote>Older</blockquote></blockquote></div>"""

    assert of_html(html).endswith("wrote:\n> Which?\n> Older")
    assert without_history(of_html(html), "a.test") == "Yes."


def test_a_signature_below_the_history_stays():
    assert without_history("Yes.\n> Which?\n-- \nAda", "a.test") == "Yes.\n-- \nAda"


@pytest.mark.parametrize(
    "text",
    [
        "On 4 Jan 2027 help@a.test wrote:\n> Which?\nBlue.\n> When?\nMonday.",
        "> Only a quotation",
        "See below.\n\nFrom: Bob <bob@b.test>\nSent: 2027\nTo: help@a.test\nCc: x\nSubject: 2027",
        "Name: Ada\nWrote to: help@a.test\nOrder: 7\nColour: blue",
        "Hello\n\nContact: help@a.test\nOrder: 7\nColour: blue",
    ],
)
def test_what_the_sender_wrote_or_forwarded_stays(text):
    assert without_history(text, "a.test") == text


@pytest.mark.parametrize(
    ("raw", "problem"),
    [
        (b"Subject: Hi\n\nHi", "From address"),
        (FROM + multipart(b"mixed", *[b"\nx"] * 201), "200 parts"),
        (b"From: boss@example.org <eve@example.org>\n\nHi", "one From address"),
        (b"From: boss@example.org\n" + FROM + b"\nHi", "one From address"),
        (FROM + b"".join(NESTED % (level, level) for level in range(17)), "too deeply"),
        (FROM + multipart(b"mixed", *[HTML + b"<p>" * 10, HTML + b"<p>" * 99_999]), "100,000 tags"),
        (FROM + b"\n" * 500_001, "500,000 lines"),
        (FROM + b"\n" + b"x" * 1_000_001, "1,000,000 characters"),
        (FROM + b"Content-Type: text/html\n\n" + b"<p>" * 100_001, "100,000 tags"),
        (FROM + b"Content-Type: text/html\n\n" + b"<div>" * 1500 + b"x", "too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_with_the_reason(raw, problem):
    with pytest.raises((InvalidInput, LimitExceeded), match=problem):
        arrival(raw)


PIECES = [
    *(b"\n", b"\n\n", b"\r", b"\0", b"\xff", b"\xc3\xa9", b";", b'"', b" ", b"--b\n", b"--b--\n"),
    *(b"\nContent-Type: ", b"multipart/mixed; boundary=b", b"multipart/alternative; boundary=b"),
    *(b"text/html", b"message/rfc822", b"message/delivery-status", b"a/b", b"; charset=", b"utf-7"),
    *(b"\nContent-Disposition: attachment", b"; filename=", b"; name*=", b"; name*0*=", b"x''%ff"),
    *(b"\nContent-Transfer-Encoding: ", b"base64", b"x-uuencode", b"\nSubject: ", b"\nReply-To: "),
    *(b"=?utf-8?b?", b"=?utf-7?q?+2AA-", b"?=", b"<blockquote>", b"<head>", b"&#1;", b"..", b"/"),
    *(b"<body style='display:none'>", b"<!--", b"; boundary*=", b"; charset*="),
]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_a_damaged_message_is_still_read(pieces):
    found = arrival(FROM + b"Content-Type: " + b"".join(pieces))

    assert msgpack.decode(msgpack.encode(found))["email"]["sender"] == "ada@example.org"
    assert all(checked_path(each.name) == each.name for each in found.attachments)
