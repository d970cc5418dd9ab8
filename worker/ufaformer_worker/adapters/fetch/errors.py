"""The failure that another attempt might not meet."""


class UnavailableError(Exception):
    """The host did not deliver this time. The message names no more of the URL than its host."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class DeniedError(UnavailableError):
    """A 401 or 403. For one URL it is final; for all of them, the host is set up wrongly for now."""
