"""Two runs on one socket. Start `gateway serve --demo` first."""

import json
import os

from websockets.sync.client import connect

URL = os.environ.get("GATEWAY_URL", "http://127.0.0.1:3300").replace("http", "ws", 1)
cities, going = ["Paris", "Tokyo"], {}

with connect(f"{URL}/v1/ws") as socket:
    for city in cities:
        socket.send(json.dumps({"type": "start", "ref": city, "message": f"Weather in {city}?"}))
    while cities:
        event = json.loads(socket.recv())
        match event["type"]:
            case "start":
                going[event["run"]] = event["ref"]
            case "tool_start":
                print(f"[{going[event['run']]}] -> {event['name']} {event['arguments']}")
            case "done":
                print(f"[{going[event['run']]}] {event['text']}")
                cities.remove(going[event["run"]])
            case "rejected":
                raise SystemExit(event["error"]["message"])
