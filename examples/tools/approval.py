"""Approve or deny a call over HTTP. First: gateway serve --tools examples/tools/orders.py"""

import json
import os
from urllib.request import Request, urlopen

URL = os.environ.get("GATEWAY_URL", "http://127.0.0.1:3300")


def post(path: str, body: dict) -> Request:
    return Request(URL + path, json.dumps(body).encode(), {"Content-Type": "application/json"})


request = {"message": "Refund order 1001."}
with urlopen(post("/v1/runs", request)) as response:
    for line in response:
        if not line.startswith(b"data:"):
            continue
        event = json.loads(line.removeprefix(b"data:"))
        if event["type"] == "tool_request":
            approved = input(f"Run {event['name']} with {event['arguments']}? [y/n] ") == "y"
            verdict = {"call": event["call"], "approved": approved}
            urlopen(post(f"/v1/runs/{event['run']}/resolve", verdict)).close()
        elif event["type"] == "tool_result":
            print(event["content"])
        elif event["type"] == "done":
            print(event.get("error") or event["text"])
