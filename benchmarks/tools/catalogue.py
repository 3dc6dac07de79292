"""127 tools that are offered and never called."""

from gateway import tool


async def find(query: str, limit: int = 10, archived: bool = False) -> list[str]:
    """Search one collection of records, and return the best matches first.

    Args:
        query: Words to look for.
        limit: How many records to return.
        archived: Whether to search archived records too.
    """
    return []


globals().update({f"find_{n}": tool(name=f"find_{n}", read_only=True)(find) for n in range(127)})
