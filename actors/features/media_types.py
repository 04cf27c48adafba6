"""Finds a file's media type from its first bytes. Models' providers need to be told it."""

import re

SIGNATURES = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8": "image/gif",
    rb"RIFF....WEBP": "image/webp",
    rb"RIFF....WAVE": "audio/wav",
    rb"ID3[\x02-\x04]|\xff[\xe0-\xfd]": "audio/mp3",
    rb"OggS": "audio/ogg",
    rb"fLaC": "audio/flac",
    rb"\x1a\x45\xdf\xa3": "audio/webm",
    rb"....ftyp": "audio/mp4",
    rb"%PDF-": "application/pdf",
}


def media_type_of(data: bytes) -> str | None:
    return next((kind for x, kind in SIGNATURES.items() if re.match(x, data, re.DOTALL)), None)
