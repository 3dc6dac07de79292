"""What an HTTP header can carry."""


def fits_header(value: str) -> bool:
    """Asked before sending: an HTTP library's own refusal comes late and may quote a key."""
    return value.isascii() and value.isprintable() and value == value.strip()


def check_key(key: str | None) -> None:
    if key and not fits_header(key):
        raise ValueError("a key must be one line of ASCII, with no space around it")
