"""The events and the routes' answers as TypeScript declarations."""

import json
import re

from msgspec import NODEFAULT, inspect

from gateway.events import PublicEvent
from gateway.runs.manager import RunState
from gateway.store.conversations import Conversation, ConversationSummary
from gateway.store.run_lists import Approval, RunSummary

_ANSWERS = (RunState, RunSummary, Approval, Conversation, ConversationSummary)
_PLAIN = {
    inspect.AnyType: "unknown",
    inspect.NoneType: "null",
    inspect.BoolType: "boolean",
    inspect.IntType: "number",
    inspect.FloatType: "number",
    inspect.StrType: "string",
}


def declarations():
    interfaces = {}
    events = _type(inspect.type_info(PublicEvent), interfaces).replace(" | ", "\n  | ")
    for shape in inspect.multi_type_info(_ANSWERS):
        _type(shape, interfaces)
    return f"\nexport type RunEvent =\n  | {events};\n" + "".join(interfaces.values())


def _type(shape, interfaces):
    """How to spell `shape`. The structs in it are added to `interfaces`."""
    match shape:
        case inspect.Metadata():
            return _type(shape.type, interfaces)
        case inspect.UnionType():
            return " | ".join(_type(each, interfaces) for each in shape.types)
        case inspect.LiteralType():
            return " | ".join(map(json.dumps, shape.values))
        case inspect.ListType():
            return f"Array<{_type(shape.item_type, interfaces)}>"
        case inspect.DictType():
            return f"Record<string, {_type(shape.value_type, interfaces)}>"
        case inspect.StructType():
            name = shape.cls.__name__ + ("Event" if shape.tag else "")
            interfaces[name] = _interface(name, shape, interfaces)
            return name
    return _PLAIN[type(shape)]


def _interface(name, shape, interfaces):
    lines = [f"  {shape.tag_field}: {json.dumps(shape.tag)};"] if shape.tag else []
    for field in shape.fields:
        is_unset = field.default is field.default_factory is NODEFAULT
        may_lack = not field.required and (is_unset or shape.cls.__struct_config__.omit_defaults)
        lines.append(f"  {field.encode_name}{'?' * may_lack}: {_type(field.type, interfaces)};")
    summary = re.split(r"\n\s*\n", shape.cls.__doc__ or "")[0]
    comment = [f"/** {' '.join(summary.split())} */"] if summary else []
    return "\n".join(["", *comment, f"export interface {name} {{", *lines, "}", ""])
