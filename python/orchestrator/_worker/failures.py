"""Exceptions as the supervisor shows them: the user's frames, and none of ours."""

import difflib
import os
import traceback
from collections.abc import Iterable
from pathlib import Path

NOT_THE_USERS = (f"{Path(__file__).parents[1]}{os.sep}", "<frozen importlib")


class Refused(ValueError):
    """Something that can't be used. `key` is within the part's table, and may be empty."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Described(Exception):
    """A failure that is in words already, perhaps since it happened in another process."""

    def __init__(self, message: str, backtrace: str = "", is_signal: bool = False) -> None:
        super().__init__(message)
        self.backtrace, self.is_signal = backtrace, is_signal


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    names = list(known)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f"did you mean `{close[0]}`?" if close else f"there are {listing(names)}"
    return f"there is no {what} `{name}`; {hint}"


def listing(names: Iterable[str]) -> str:
    quoted = [f"`{name}`" for name in names]
    more = f" and {len(quoted) - 12} more" if len(quoted) > 12 else ""
    return (", ".join(quoted[:12]) or "none") + more


def describe(error: BaseException) -> tuple[str | None, str, str, bool]:
    """Gives the key at fault, the message, the traceback, and whether a signal was the cause."""
    if isinstance(error, Described):
        return None, str(error), error.backtrace, error.is_signal
    if isinstance(error, Refused):
        return error.key, str(error), users_traceback(error.__cause__), False
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    return None, message, users_traceback(error), False


def users_traceback(error: BaseException | None) -> str:
    if error is None:
        return ""
    whole = traceback.TracebackException.from_exception(error)
    unseen = [whole]
    while unseen:
        each = unseen.pop()
        each.stack[:] = [it for it in each.stack if not it.filename.startswith(NOT_THE_USERS)]
        unseen += filter(None, [each.__cause__, each.__context__, *(each.exceptions or [])])
    return "".join(whole.format()) if whole.stack else ""
