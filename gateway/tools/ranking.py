"""Ranks tools by the words that they share with a question. Importing it loads NumPy."""

import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from itertools import islice

import bm25s
import Stemmer
from bm25s.stopwords import STOPWORDS_EN

from gateway.tools.base import Tool

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai to Korean
_RUN = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_COMMON = frozenset(STOPWORDS_EN)
_QUERY_CHARS = 1000
_PARAMETER_DEPTH = 4


class Ranking:
    """BM25, in which a tool's name and description count twice as much as its parameters."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._names = [tool.name for tool in tools]
        self._stemmer = Stemmer.Stemmer("english")
        self._index = bm25s.BM25()
        documents = [
            2 * self._words(f"{tool.name} {tool.description}")
            + self._words(" ".join(_texts(tool.parameters, _PARAMETER_DEPTH)))
            + [""]  # the library wants at least one word
            for tool in tools
        ]
        self._index.index(documents, show_progress=False)

    def best(self, query: str, count: int, among: Container[str]) -> list[str]:
        if len(query) > 2 * _QUERY_CHARS:  # what is asked stands before or after what is pasted
            query = f"{query[:_QUERY_CHARS]} {query[-_QUERY_CHARS:]}"
        if not (words := [*dict.fromkeys(self._words(query))]):
            return []
        scores = self._index.get_scores(words)
        order = (-scores).argsort(kind="stable")[: (scores > 0).sum()]
        ranked = map(self._names.__getitem__, order.tolist())
        return [*islice(filter(among.__contains__, ranked), count)]

    def _words(self, text: str) -> list[str]:
        """Scripts without spaces are taken by single characters and by pairs of them."""
        words: list[str] = []
        for unspaced, word in _RUN.findall(unicodedata.normalize("NFKC", text)):
            if unspaced:
                words += [*unspaced, *map(str.__add__, unspaced, unspaced[1:])]
            else:
                parts = [word] if word.islower() else _HUMP.split(word)
                words += map(str.casefold, [*parts, word] if len(parts) > 1 else parts)
        stems: list[str] = self._stemmer.stemWords([w for w in words if w not in _COMMON])
        return stems


def _texts(schema: object, depth: int) -> Iterator[str]:
    """The names, descriptions and choices in a schema."""
    if not isinstance(schema, dict) or not depth:
        return
    properties = schema.get("properties", {})
    yield from map(str, [schema.get("description", ""), *schema.get("enum", ()), *properties])
    for inner in (*properties.values(), schema.get("items"), *schema.get("anyOf", ())):
        yield from _texts(inner, depth - 1)
