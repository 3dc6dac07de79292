"""What is generated from the types, in the docs and for TypeScript. `make docs` rewrites it."""

import json

import msgspec
from msgspec import inspect

from gateway.config.load import bare_type
from gateway.config.settings import Settings
from gateway.doors import openapi, routing
from tests.support import typescript
from tests.support.servers import ROOT

MARK = "Generated from the schema by `make docs`, from here to the end."


def _default(field):
    if field.required:
        return "required"
    value = field.default_factory() if callable(field.default_factory) else field.default
    return "" if value in (None, [], {}) or isinstance(value, dict) else f"`{json.dumps(value)}`"


def _tables(shape, path, found):
    """Maps each struct to the tables that have its shape, and its rows."""
    is_new = shape.cls not in found
    names, rows = found.setdefault(shape.cls, ([], []))
    names.append(path)
    for field in shape.fields:
        inner, name = bare_type(field.type), f"{path}.{field.name}".lstrip(".")
        if isinstance(inner, inspect.DictType):
            inner, name = bare_type(inner.value_type), f"{name}.NAME"
        elif isinstance(inner, inspect.ListType):
            inner, name = bare_type(inner.item_type), f"[{name}]"
        if isinstance(inner, inspect.StructType):
            _tables(inner, name, found)
        elif is_new:
            about = field.type.extra_json_schema["description"]
            if isinstance(inner, inspect.LiteralType):
                about += f" One of {', '.join(f'`{value}`' for value in inner.values)}."
            rows.append(f"| `{field.name}` | {_default(field)} | {about} |")
    return found


def settings_reference():
    sections = []
    for names, rows in _tables(inspect.type_info(Settings), "", {}).values():
        title = ", ".join(f"`[{name}]`" if name else "Top level" for name in names)
        head = [f"\n### {title}\n", "| Setting | Default | Meaning |", "| --- | --- | --- |"]
        sections.append("\n".join([*head, *rows, ""]))
    return "".join(sections)


def _with_end(name, mark, end):
    return {ROOT / name: (ROOT / name).read_text().partition(mark)[0] + mark + end}


def files():
    page = _with_end("docs/configuration.md", f"<!-- {MARK} -->\n", settings_reference())
    types = _with_end("gateway/playground/client.d.ts", f"// {MARK}\n", typescript.declarations())
    documents = {"openapi.json": routing.document(), "events.schema.json": openapi.events_schema()}
    return (
        page
        | types
        | {
            ROOT / "docs" / name: msgspec.json.format(json.dumps(content), indent=1) + "\n"
            for name, content in documents.items()
        }
    )


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
