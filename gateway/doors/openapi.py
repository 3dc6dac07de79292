"""The OpenAPI document and the events' JSON Schema, generated from the types."""

import re
from collections.abc import Iterable

import msgspec

from gateway.dialects import native
from gateway.doors.endpoint import JSON, Operation
from gateway.errors import Failure
from gateway.events import PublicEvent
from gateway.messages import Json
from gateway.version import __version__


class Error(msgspec.Struct):
    error: Failure


def events_schema() -> Json:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Event"}
    return dialect | msgspec.json.schema(PublicEvent)


def document(operations: Iterable[Operation]) -> Json:
    components: Json = {}

    def schema(shape: object) -> Json:
        [reference], found = msgspec.json.schema_components(
            [shape], ref_template="#/components/schemas/{name}"
        )
        components.update(found)
        return reference

    paths: Json = {}
    for declared in filter(lambda declared: declared.summary, operations):
        route, shapes, answers = declared.route.replace(":path", ""), declared.takes, declared.gives
        method, path = route.split()
        content = {media: {"schema": schema(shape)} for media, shape in answers.items()}
        success = {"200": {"description": "Success", "content": content}}
        failure = {"description": "Failure", "content": {JSON: {"schema": schema(Error)}}}
        if declared.error is not native.error_body:
            failure = {"description": "Failure, in the shape of that protocol"}
        operation: Json = {
            "summary": declared.summary,
            "operationId": "_".join(re.findall(r"\w+", route.lower())),
            "responses": (success if answers else {"204": {"description": "Done"}})
            | {"default": failure},
        }
        places = [("path", "id")] * ("{id}" in path) + [("query", name) for name in declared.query]
        operation["parameters"] = [
            {"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}}
            for place, name in places
        ]
        if shapes:
            body = {JSON: {"schema": {"allOf": [schema(shape) for shape in shapes]}}}
            operation["requestBody"] = {"required": True, "content": body}
        paths.setdefault(path, {})[method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "streaming-tool-gateway", "version": __version__},
        "paths": paths,
        "security": [{"key": []}, {}],
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }
