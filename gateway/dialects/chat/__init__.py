"""OpenAI Chat Completions, as an upstream and as a door."""

import re

from gateway.dialects.base import Dialect, Door, bearer
from gateway.dialects.chat.door import parse
from gateway.dialects.chat.reader import ChatReader
from gateway.dialects.chat.request import request
from gateway.dialects.failures import openai_error

DIALECT = Dialect(
    name="chat",
    path="/chat/completions",
    headers=bearer,
    tool=lambda function: {"type": "function", "function": function},
    request=request,
    reader=ChatReader,
    legal_id=None,
    foreign_id=re.compile(r"[a-zA-Z0-9]{9}"),  # the strictest rule among its providers
)
DOOR = Door(name="chat", parse=parse, error=openai_error)
