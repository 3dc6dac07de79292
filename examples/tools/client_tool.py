"""A tool that runs in the client, over WebSocket. First: gateway serve"""

import json
import os
from datetime import datetime

from websockets.sync.client import connect

URL = os.environ.get("GATEWAY_URL", "http://127.0.0.1:3300").replace("http", "ws", 1)

clock = {"name": "local_time", "description": "The time on the user's device."}
tools = [{"type": "function", "function": clock}]

with connect(f"{URL}/v1/ws") as socket:
    socket.send(json.dumps({"type": "start", "message": "What time is it?", "tools": tools}))
    for event in map(json.loads, socket):
        if event["type"] == "tool_request" and event["needs"] == "result":
            result = {"call": event["call"], "content": f"{datetime.now():%H:%M}"}
            socket.send(json.dumps({"type": "resolve", "run": event["run"]} | result))
        elif event["type"] in ("done", "rejected"):
            print(event.get("error") or event["text"])
            break
