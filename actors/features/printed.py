"""What a model's program prints, kept to a size that a model can be given."""

MOST_SHOWN = 20_000
"""In characters."""
MOST_PRINTED = 16 * 1024 * 1024
"""A program that prints more is ended, since reading it costs its host time."""


def shortened(text: str) -> str:
    """The start and the end. Shortening the result with more text added gives the same."""
    if len(text) <= MOST_SHOWN:
        return text
    half = MOST_SHOWN // 2
    return f"{text[:half]}\n[The middle is left out, because it is too long.]\n{text[-half:]}"
