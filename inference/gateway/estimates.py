"""Estimates token counts before a call, and after a call for which the provider gave none."""

import mimetypes

import msgspec

from inference.chat_format import objects_in
from inference.gateway.records import Usage
from inference.protocol import CHAT, EngineRequest, Json

BYTES_PER_TOKEN = 4
TOKENS_PER_SECOND = 100
"""The assumed speed of a model while it shows nothing, or only a summary of its thinking."""
ATTACHMENT_TYPES = ("image_url", "input_audio", "file", "audio_url", "video_url")
ATTACHMENT_TOKENS = 1500
MOST_IMAGE_TOKENS = 6000
AUDIO_BYTES_PER_TOKEN = 20
"""Speech at 6 kbit/s, heard at 32 tokens a second, with a margin."""
TEMPLATE_TOKENS = 64
TOOLS_TEMPLATE_TOKENS = 512


def billed_requests(request: EngineRequest) -> int:
    return _answers(request) if request.task == "image" else 1


def has_files(request: EngineRequest) -> bool:
    """A file's size says nothing of its tokens, because it is compressed or is a link."""
    return any(map(_is_file, _attachments(request)))


def worst_case(request: EngineRequest) -> Usage:
    """Return the most that a prompt without files could use. No text has more tokens than bytes."""
    # The whole body counts, since servers put many fields besides the usual ones in the prompt.
    parts = _attachments(request)
    unknown = sum(part.get("type") not in ATTACHMENT_TYPES for part in request.attachments)
    size = len(msgspec.json.encode(request.body)) - len(msgspec.json.encode(parts))
    size += sum(map(len, request.states.values())) + unknown * MOST_IMAGE_TOKENS
    size += TOOLS_TEMPLATE_TOKENS if request.body.get("tools") else TEMPLATE_TOKENS
    audio = 0
    for part in parts:
        if part.get("type") == "input_audio":
            audio += len(msgspec.json.encode(part)) // AUDIO_BYTES_PER_TOKEN
        else:
            size += MOST_IMAGE_TOKENS
    return Usage(size + audio, input_audio_tokens=audio, requests=billed_requests(request))


def with_longest_answer(prompt: Usage, request: EngineRequest) -> list[Usage]:
    """Return the ways in which a call could cost the most. A write to the cache may cost extra."""
    body, tokens = request.body, (request.max_tokens or 0) * _answers(request)
    tier = body.get("service_tier")
    plain = msgspec.structs.replace(
        prompt,
        output_tokens=tokens,
        output_audio_tokens=tokens if body.get("audio") else 0,
        service_tier=tier if isinstance(tier, str) else None,
    )
    if request.route != CHAT:
        return [plain]
    marks = [p.get("cache_control") for m in body["messages"] for p in objects_in(m, "content")]
    for_an_hour = any(isinstance(mark, dict) and mark.get("ttl") == "1h" for mark in marks)
    written = plain.input_tokens - plain.input_audio_tokens
    cached = msgspec.structs.replace(
        plain, cache_write_tokens=written, cache_write_1h_tokens=written * for_an_hour
    )
    return [plain, cached]


def estimate(
    request: EngineRequest, text: int, thinking: int = 0, unseen_seconds: float = 0
) -> Usage:
    """`text` and `thinking` are the characters that arrived."""
    size, parts = _prompt_size(request)
    unseen = round(unseen_seconds * TOKENS_PER_SECOND) if request.task == "chat" else 0
    output = -(-(text + max(thinking, unseen * BYTES_PER_TOKEN)) // BYTES_PER_TOKEN)
    if longest := request.max_tokens:
        output = min(output, longest * _answers(request))
    return Usage(
        input_tokens=-(-size // BYTES_PER_TOKEN) + parts * ATTACHMENT_TOKENS,
        output_tokens=output,
        requests=billed_requests(request),
        estimated=True,
    )


def _answers(request: EngineRequest) -> int:
    body = request.body
    count: int = max(body.get("n") or 1, body.get("best_of") or 1)
    prompt = body["prompt"] if request.route == "completions" else ""
    # A list holds several prompts, unless it holds the token ids of a single one.
    several = isinstance(prompt, list) and not all(isinstance(item, int) for item in prompt)
    return count * len(prompt) if several else count


def _prompt_size(request: EngineRequest) -> tuple[int, int]:
    """Return the bytes of text, and the number of images, sounds and files."""
    fields = ("messages", "tools", "response_format", "prompt", "input")
    size = len(msgspec.json.encode([request.body.get(name) or "" for name in fields]))
    parts = _attachments(request)
    return size - len(msgspec.json.encode(parts)), len(parts)


def _attachments(request: EngineRequest) -> list[Json]:
    parts = [part for part in request.attachments if part.get("type") in ATTACHMENT_TYPES]
    if request.route == CHAT:
        parts += [p for message in request.body["messages"] for p in objects_in(message, "images")]
    return parts


def _is_file(part: Json) -> bool:
    """Anything but an image or sound. Providers also take a PDF or a video as an `image_url`."""
    if part.get("type") != "image_url":
        return part.get("type") != "input_audio"
    image = part.get("image_url")
    url = str(image.get("url") if isinstance(image, dict) else image)
    is_inline = url.startswith("data:")
    kind = url[5:100] if is_inline else mimetypes.guess_type(url.partition("?")[0])[0]
    return kind is not None and not kind.startswith("image/")
