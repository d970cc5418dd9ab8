"""Errors that are the user's to fix, as opposed to faults of this program."""

from ufaformer_schemas import Code, Reason


class UfaformerError(Exception):
    """Something is wrong with a setting, file or service. Commands print it as one line."""


class InputError(UfaformerError):
    """One post or image cannot be scored. The message holds none of its content."""

    def __init__(self, code: Code, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.reason = Reason(code=code, message=message, retryable=retryable)
