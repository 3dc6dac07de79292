"""The OpenAI SDK, unchanged. Start `gateway serve --demo` first."""

import os

from openai import OpenAI

URL = os.environ.get("GATEWAY_URL", "http://127.0.0.1:3300")
client = OpenAI(base_url=f"{URL}/v1", api_key="unused")

stream = client.chat.completions.create(
    model=client.models.list().data[0].id,
    messages=[{"role": "user", "content": "What is the weather in Paris and in Tokyo?"}],
    stream=True,
    # Built-in tools are opt-in on this door. Tools that you register need no header.
    extra_headers={"X-Gateway-Tools": "get_current_weather"},
)
for chunk in stream:
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print()
