"""Bytes in a tool's result become files or text, and never spoil the rest of the result."""

from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from actors.features.tool_results import to_result

PNG = b"\x89PNG"


class Chart(BaseModel):
    title: str
    picture: bytes


@dataclass
class Photo:
    title: str
    picture: bytes


@pytest.mark.parametrize(
    "value",
    [Chart(title="a", picture=PNG), Photo("a", PNG), {"title": "a", "picture": bytearray(PNG)}],
)
def test_a_picture_is_found_in_any_holder(value):
    result = to_result(value)

    assert result.output == {"title": "a", "picture": "[File 1: image/png]"}
    assert [file.url for file in result.files] == ["data:image/png;base64,iVBORw=="]


def test_other_bytes_are_text_or_are_named():
    text, unknown = to_result([b"ID3 is a car", b"BM\xff\xfe"]).output

    assert text == "ID3 is a car"
    assert unknown.startswith("[4 bytes of an unknown type are left out.")
