"""The library's errors as exceptions."""

import threading
from typing import NoReturn


class Error(RuntimeError):
    """`code` is the plan_status, as in `gradplan.c.Status`."""

    code = 1


class OutOfRange(Error, IndexError):
    """An index or a class label that a run found to be out of range."""

    code = 5


class Unsupported(Error, NotImplementedError):
    """Valid, but not something that Gradplan does."""

    code = 7


class _Pending(threading.local):
    """What a callback raised, which cannot pass through C."""

    exception: BaseException | None = None


pending = _Pending()


def raise_pending() -> None:
    if pending.exception is not None:
        exception, pending.exception = pending.exception, None
        raise exception


def fail(code: int, message: str) -> NoReturn:
    raise_pending()
    error = {OutOfRange.code: OutOfRange, Unsupported.code: Unsupported}.get(code, Error)(message)
    error.code = code
    raise error
