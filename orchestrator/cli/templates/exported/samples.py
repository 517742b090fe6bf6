"""For data that came from the user's own dataset."""

from typing import Any


def read(item: Any) -> Any:
    """The dataset did its own reading, so an item must be what that gives."""
    return item
