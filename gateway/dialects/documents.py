"""A file that is text crosses as text, since most providers take no file but a PDF."""

import base64
from urllib.parse import unquote_to_bytes


def titled(*pieces: str | None) -> str:
    return "\n\n".join(filter(None, pieces))


def text_in(file_data: str | None, filename: str | None) -> str | None:
    """The file's name and content, if it is text. `file_data` is a data URL, or bare base64."""
    header, data = "", file_data or ""
    if data.startswith("data:"):
        header, _, data = data.partition(",")
    if not data or "application/pdf" in header or data.startswith("JVBER"):
        return None
    try:
        is_base64 = not header or header.endswith(";base64")
        text = (base64.b64decode(data) if is_base64 else unquote_to_bytes(data)).decode("utf-8-sig")
    except ValueError:
        return None
    return None if "\0" in text else titled(filename, text)
