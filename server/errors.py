"""Failures that are the user's to fix. Each message is one line that names the cause."""


class StartupError(Exception):
    """The command cannot run: printed at the terminal, followed by a non-zero exit."""


class RequestError(Exception):
    """A request that cannot be served. `details` become extra fields of the error body.

    The log names the field at fault. Give it as `field`, unless the message starts with it.
    """

    def __init__(
        self, message: str, status: int = 400, kind: str = "invalid_request_error", field: str = "", **details: object
    ) -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind
        self.field = field
        self.details = details

    def as_json(self) -> dict[str, object]:
        return {"code": self.status, "message": str(self), "type": self.kind, **self.details}
