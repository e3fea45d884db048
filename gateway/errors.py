"""The errors that callers see, and the one table from a code to its status."""

import math
from typing import Any

# code: (status, OpenAI's error type)
_CODES = {
    "bad_request": (400, "invalid_request_error"),
    "pin_not_allowed": (400, "invalid_request_error"),
    "invalid_api_key": (401, "authentication_error"),
    "model_not_allowed": (403, "permission_error"),
    "forbidden": (403, "permission_error"),
    "model_not_found": (404, "invalid_request_error"),
    "not_found": (404, "invalid_request_error"),
    "conflict": (409, "invalid_request_error"),
    "body_too_large": (413, "invalid_request_error"),
    "rate_limited": (429, "rate_limit_error"),
    "all_overloaded": (429, "rate_limit_error"),
    "pin_overloaded": (429, "rate_limit_error"),
    "insufficient_quota": (429, "insufficient_quota"),
    "internal": (500, "server_error"),
    "upstream_error": (502, "server_error"),
    "not_ready": (503, "server_error"),
    "no_endpoints": (503, "server_error"),
    "queue_rejected": (503, "server_error"),
    "upstream_timeout": (504, "server_error"),
}
_LONGEST_SDK_WAIT = 60  # seconds; Anthropic's SDK sleeps for as long as it is told


class GatewayError(Exception):
    """A refusal or failure. Its message goes to the caller and to the log, so holds no prompt and no secret."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        param: str | None = None,
        retry_after: float | None = None,
        retryable: bool = True,
        details: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.type = _CODES[code]
        self.code = code
        self.message = message
        self.param = param
        self.details = details
        self.body: bytes | None = None  # an upstream's own error, to send in place of `document`
        self.headers: dict[str, str] = {}
        if retry_after is not None:
            self.headers["retry-after"] = str(max(1, math.ceil(retry_after)))
            self.headers["retry-after-ms"] = str(max(1, math.ceil(retry_after * 1000)))
        if not retryable or (retry_after or 0) > _LONGEST_SDK_WAIT:
            self.headers["x-should-retry"] = "false"

    def document(self) -> dict[str, Any]:
        """The error in OpenAI's shape."""
        error: dict[str, Any] = {"message": self.message, "type": self.type, "param": self.param, "code": self.code}
        if self.details:
            error["details"] = self.details
        return {"error": error}


def bad_request(message: str, param: str | None = None) -> GatewayError:
    return GatewayError("bad_request", message, param=param)


class StartupError(Exception):
    """A reason not to start, which the operator can put right. It is printed without a traceback."""
