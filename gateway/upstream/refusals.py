"""An upstream's HTTP error: what is kept of it for the client, and what is not."""

import re
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

import httpx
from msgspec.structs import asdict, replace

from gateway.config.headers import fits_header
from gateway.dialects.failures import reported_error
from gateway.errors import Failure, UpstreamError

_KEPT_HEADER = re.compile(r"[\w-]*rate-?limit[\w-]*|retry-after-ms|x-should-retry", re.ASCII)
_CHECK_KEY = "Check the upstream's key (LLM_API_KEY or api_key)."
_CHECK_PLACE = "Check the model's name (LLM_MODEL), and that the base URL ends in /v1."


def refusal(response: httpx.Response, body: bytes) -> UpstreamError:
    status = response.status_code
    error = reported_error(body, status)
    headers = {n: value for n, value in response.headers.items() if fits_header(value)}
    wait = headers.get("retry-after")
    if not wait and (ms := headers.get("retry-after-ms", "")).isdecimal():
        wait = f"{int(ms[:12]) / 1000:g}"
    failure = error.failure
    request_id = headers.get("x-request-id") or headers.get("request-id") or failure.request_id
    error.failure = replace(
        failure,
        # A client must not think that the gateway refused the client's own key.
        code="upstream_unauthorized" if status == 401 else failure.code,
        retry_after=wait or None,
        request_id=request_id if request_id and fits_header(request_id) else None,
        headers={name: value for name, value in headers.items() if _KEPT_HEADER.fullmatch(name)},
    )
    # Only where the upstream's own words would leave the reader in the dark.
    is_lost = response.is_redirect or (status == 404 and "model" not in failure.message.lower())
    if advice := _CHECK_KEY if status == 401 else _CHECK_PLACE if is_lost else "":
        stop = "" if failure.message.endswith(".") else "."
        error.reworded(f"{failure.message}{stop} {advice}")
    return error


def seconds_to_wait(failure: Failure) -> float | None:
    if (ms := failure.headers.get("retry-after-ms", "")).replace(".", "", 1).isdecimal():
        return float(ms) / 1000
    if failure.retry_after is None:
        return None
    try:
        return max(float(failure.retry_after), 0)
    except ValueError:
        try:
            return max(parsedate_to_datetime(failure.retry_after).timestamp() - time.time(), 0)
        except ValueError:
            return None


def cleaned(failure: Failure, clean: Callable[[str], str]) -> Failure:
    """With every text that an upstream may have written put through `clean`."""
    texts = {name: clean(text) for name, text in asdict(failure).items() if isinstance(text, str)}
    headers = {name: clean(value) for name, value in failure.headers.items()}
    return replace(failure, **texts, headers=headers)


def without_address(text: str, base_url: str) -> str:
    host = urlsplit(base_url).netloc.rpartition("@")[2]
    # A host that is a single word counts only within a URL.
    scheme = "(https?://)?" if re.search("[.:]", host) else "https?://"
    return re.sub(rf"{scheme}(?<![\w.-]){re.escape(host)}(?![\w-])[\w/-]*", "[upstream]", text)
