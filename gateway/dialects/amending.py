"""A change to a prompt's common shape, carried into the form in which its client wrote it."""

from collections.abc import Container

from msgspec.structs import replace

from gateway.dialects import UPSTREAMS
from gateway.dialects.responses.tools import function_name
from gateway.messages import Json, Prompt


def amended(prompt: Prompt, tools: list[Json], options: Json) -> Prompt:
    """All else stays as it came: a provider's own tools, a thinking budget, cache marks."""
    changed = replace(prompt, tools=tools, options=options)
    translated = UPSTREAMS[prompt.dialect].translated
    if prompt.native is None or translated is None:
        return changed
    old, new = ({tool["function"]["name"]: tool for tool in t} for t in (prompt.tools, tools))
    before = translated(replace(prompt, tools=[]))
    after = translated(replace(changed, tools=[t for n, t in new.items() if old.get(n) != t]))
    gone = {name for name, tool in old.items() if new.get(name) != tool}
    native = prompt.native | {
        name: after.get(name) for name in before | after if before.get(name) != after.get(name)
    }
    if reasoning := prompt.native.get("reasoning"):  # it holds more than the common shape shows
        unseen = {k: v for k, v in reasoning.items() if k not in before.get("reasoning", ())}
        native["reasoning"] = unseen | (native["reasoning"] or {}) or None
    native["tools"] = (
        _without(gone, prompt.native.get("tools", [])) + after.get("tools", []) or None
    )
    return replace(changed, native={name: v for name, v in native.items() if v is not None})


def _without(gone: Container[str], tools: list[Json], namespace: str | None = None) -> list[Json]:
    kept = []
    for tool in tools:
        if tool.get("type") == "namespace":
            if inner := _without(gone, tool.get("tools") or [], tool.get("name")):
                kept.append(tool | {"tools": inner})
        elif function_name(namespace, tool.get("name") or tool["type"]) not in gone:
            kept.append(tool)
    return kept
