"""The ways a request, a run or the start-up can fail."""

from typing import Self

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

TOO_LONG = "context_length_exceeded"
"""The code for a prompt that does not fit the model's window, however the provider put it."""


class Failure(Struct, frozen=True, omit_defaults=True):
    """What went wrong. `status` is the HTTP status it has, or would have had before streaming.

    `type`, `provider_code`, `request_id` and the rate-limit `headers` are as a provider gave them.
    """

    code: str
    message: str
    status: int
    param: str | None = None
    retry_after: str | None = None
    after_side_effect: bool = False
    type: str | None = None
    provider_code: str | int | UnsetType | None = UNSET
    request_id: str | None = None
    headers: dict[str, str] = {}


class GatewayError(Exception):
    """A failure with a message meant for the client. Each door renders it in its own shape."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        retry_after: str | None = None,
    ) -> None:
        super().__init__(message)
        self.failure = Failure(code, message, status, param, retry_after)

    @staticmethod
    def of(failure: Failure) -> "GatewayError":
        error = GatewayError(failure.status, failure.code, failure.message)
        error.failure = failure
        return error

    def handled(self) -> Failure:
        """For whoever catches it last. Its frames may form a cycle that keeps a whole request."""
        self.__traceback__ = self.__context__ = self.__cause__ = None
        return self.failure


class BadRequest(GatewayError):
    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(400, "invalid_request", message, param=param)


class TooLarge(GatewayError):
    def __init__(self, what: str, limit: int) -> None:
        message = f"The {what} is larger than {limit} bytes (limits.body_bytes)."
        super().__init__(413, "request_too_large", message)


class NotFound(GatewayError):
    """Also the answer for what belongs to another caller, so that ids cannot be probed."""

    def __init__(self, kind: str, name: str) -> None:
        message = f"No {kind} {name[:200]!r}: it never existed, has expired or was deleted."
        super().__init__(404, f"{kind}_not_found", message)


class UpstreamError(GatewayError):
    """A model call failed. `transient` says that the same call may well work a moment later.

    `private` is for the operator alone, since it may name the upstream's address.
    """

    request_at_fault = False
    out_of_credit = False

    def __init__(
        self,
        message: str,
        status: int = 502,
        code: str = "upstream_error",
        *,
        transient: bool = False,
        private: str = "",
    ) -> None:
        super().__init__(status, code, message)
        self.transient = transient
        self.private = private

    def reworded(self, message: str) -> Self:
        self.args = (message,)
        self.failure = replace(self.failure, message=message)
        return self


class StoreError(GatewayError):
    """With `unsure`, the store gave no answer, so a write may have been applied all the same."""

    def __init__(self, cause: object, *, unsure: bool = False) -> None:
        message = f"The gateway's store is full or unreachable: {cause}"
        super().__init__(503, "store_unavailable", message, retry_after="1")
        self.cause = str(cause)
        self.unsure = unsure


class Refuse(Exception):
    """Raised by a hook or a tool: the run ends with `content_filter`, and this as its `refusal`."""


class ConfigError(Exception):
    """The gateway cannot start. The message names the setting and is shown with no traceback."""
