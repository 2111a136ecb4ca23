"""Make users' text safe to print."""


def printable(text: str) -> str:
    """Escape the line breaks and control characters in `text`, so that no terminal obeys them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
