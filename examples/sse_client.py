"""Typed events over SSE. Start `gateway serve --demo` first."""

import json
import os

import httpx

URL = os.environ.get("GATEWAY_URL", "http://127.0.0.1:3300")
request = {"message": "What is the weather in Paris and in Tokyo?"}

with httpx.stream("POST", f"{URL}/v1/runs", json=request, timeout=60) as response:
    response.raise_for_status()
    unfinished = b""
    for data in response.iter_bytes():  # iter_lines() would also split at U+2028 in the text
        *lines, unfinished = (unfinished + data).split(b"\n")
        for event in (json.loads(line[6:]) for line in lines if line.startswith(b"data: ")):
            match event["type"]:
                case "token":
                    print(event["text"], end="", flush=True)
                case "tool_start":
                    print(f"-> {event['name']} {event['arguments']}")
                case "tool_result":
                    print(f"<- {event['content']}")
                case "done":
                    print(f"\n[{event['reason']}]")
