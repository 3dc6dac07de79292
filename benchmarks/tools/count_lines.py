"""A tool that proves that its long argument came whole."""

from gateway import tool


@tool(read_only=True)
async def count_lines(lines: int, text: str) -> str:
    """Check that `text` has this many lines."""
    return "done" if text.count("\n") == lines else "lines are missing"
