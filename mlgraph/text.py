"""Makes a user's text, such as a label, safe to show."""


def printable(text: str) -> str:
    """With its control characters spelt out. They could drive a terminal, or disguise a message by reversing it."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
