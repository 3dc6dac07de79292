"""Errors on the wire: reading a provider's account of one, and telling it to a client."""

import re
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from gateway.errors import TOO_LONG, Failure, UpstreamError
from gateway.messages import Json, present

_STATUS_OF_KIND = (
    ("quota", 429),
    ("rate_limit", 429),
    ("overloaded", 503),
    ("invalid", 400),
    ("context_length", 400),
    ("tool_use_failed", 400),
)
_TOO_LONG = re.compile(
    r"context[_ ](length|window)[_ ]exceed|exceed_context_size|prompt_too_long"
    r"|(prompt|input) (is )?too long|max(imum)? (context|prompt|model) (length|size|window)"
    r"|exceed(s|ed)? (the |max(imum)? |model'?s? |available )*(context|token limit)"
    r"|exceeds the maximum number of tokens allowed|reduce the length of the messages"
    r"|(longer|greater) than the (model's )?context length|range of input length should be"
    r"|prompt token count of \d+ exceeds|input tokens exceed the",
    re.IGNORECASE,
)
_NO_MONEY = re.compile(
    r"credit balance is too low|you have reached your specified|insufficient[_ ](quota|balance)"
    r"|credit_balance_exhausted|billing_hard_limit|spend_limit_(exceeded|reached)",
    re.IGNORECASE,
)
MALFORMED_CALL = "tool_use_failed"
"""The provider could not read its own model's call, so asking again may work."""
_REQUEST_AT_FAULT = (400, 413, 422)
_NO_REASON = "The upstream gave no reason."

_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPIC_TYPES = _OPENAI_TYPES | {
    402: "billing_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def reported_error(report: Any, status: int | None = None) -> UpstreamError:
    """An upstream's own account of a failure, as bytes or decoded, in any of the usual shapes."""
    fields = _fields_of(report)
    code, kind, param = fields.get("code"), _name(fields.get("type")), _name(fields.get("param"))
    message = _message_of(fields)
    stated = [n for n in (status, code, fields.get("status_code")) if type(n) is int]
    implied = [n for word, n in _STATUS_OF_KIND if word in f"{code} {kind}"]
    status = next((n for n in stated + implied if 400 <= n < 600), None)

    said, name = f"{code} {kind} {message}", _name(code) or kind or "upstream_error"
    if status not in (401, 403, 429) and _TOO_LONG.search(said):
        name, status = TOO_LONG, status if status in _REQUEST_AT_FAULT else 400
    no_money, malformed = status == 402 or bool(_NO_MONEY.search(said)), name == MALFORMED_CALL
    passing = status is not None and (status in (408, 429) or status >= 500)
    error = UpstreamError(message, status or 502, name, transient=malformed or passing)
    if no_money:
        error.transient, error.out_of_credit = False, True
    error.request_at_fault = status in _REQUEST_AT_FAULT and not (no_money or malformed)
    error.failure = replace(
        error.failure,
        param=param,
        type=kind,
        provider_code=code if type(code) is int else _name(code),
        request_id=_name(fields.get("request_id")) or None,
    )
    return error


def _fields_of(report: Any) -> Json:
    if isinstance(report, bytes):
        try:
            report = msgspec.json.decode(report)
        except (ValueError, msgspec.DecodeError, RecursionError):
            report = report.decode(errors="replace").strip()
    if isinstance(report, list) and report:
        report = report[0]
    if not isinstance(report, dict):
        return {"message": report}
    inner = report.get("error") or {}
    if isinstance(inner, dict) and inner:
        return present(request_id=report.get("request_id")) | inner
    return present(message=inner or None) | report


def _message_of(fields: Json) -> str:
    message = fields.get("message") or fields.get("detail") or present(**fields)
    if not message or message == {"message": ""}:
        return _NO_REASON
    if not isinstance(message, str):
        message = msgspec.json.encode(message).decode()
    elif re.match(r"<(!doctype|html)", message, re.IGNORECASE):  # a proxy's page
        title = re.search(r"<title>([^<]+)", message, re.IGNORECASE)
        message = title[1].strip() if title else _NO_REASON
    # A router may say only that its own provider failed, and attach what that one said.
    attached = fields.get("metadata")
    if isinstance(attached, dict) and isinstance(raw := attached.get("raw"), str):
        message = f"{message}: {raw}"
    return message[:4000]


def _name(value: object) -> str | None:
    return value[:500] if isinstance(value, str) else None


def openai_error(failure: Failure) -> Json:
    kind = "server_error" if failure.status >= 500 else "invalid_request_error"
    kind = _OPENAI_TYPES.get(failure.status, kind) if failure.type is None else failure.type
    code = failure.code if failure.provider_code is UNSET else failure.provider_code
    message = failure.message
    if failure.code == TOO_LONG and code != TOO_LONG:
        code, message = TOO_LONG, f"Your input exceeds the context window of this model. {message}"
    return {"error": {"message": message, "type": kind, "param": failure.param, "code": code}}


def anthropic_error(failure: Failure) -> Json:
    kind = "api_error" if failure.status >= 500 else "invalid_request_error"
    kind = _ANTHROPIC_TYPES.get(failure.status, kind) if failure.type is None else failure.type
    message = failure.message
    if failure.code == TOO_LONG and not message.startswith("prompt is too long"):
        kind, message = "invalid_request_error", f"prompt is too long: {message}"
    error: Json = {"type": kind, "message": message}
    if failure.provider_code is not UNSET:
        error |= present(code=failure.provider_code, param=failure.param)
    return {"type": "error", "error": error} | present(request_id=failure.request_id)
