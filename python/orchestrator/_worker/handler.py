"""An object with `on_EVENT` methods."""

import json
from typing import Any

from .._events import EVENTS, Event, Setup
from . import naming, seeding
from .decoding import decode
from .encoding import encode
from .failures import Refused, unknown
from .host import Table


class Stateful:
    """Keeps an object's `state_dict`, if it has one."""

    def __init__(self, object: Any) -> None:
        self.object = object
        self.has_state = hasattr(object, "state_dict")
        if self.has_state != hasattr(object, "load_state_dict"):
            raise Refused("python", "it needs both `state_dict` and `load_state_dict`, or neither")

    def save_state(self) -> str | None:
        return json.dumps(encode(self.object.state_dict())) if self.has_state else None

    def load_state(self, text: str) -> None:
        self.object.load_state_dict(decode(json.loads(text)))

    def close(self) -> None:
        """Files that it holds are flushed when it goes."""
        del self.object


class Handler(Stateful):
    def __init__(self, table: Table, context: Table) -> None:
        super().__init__(naming.call(table))
        methods = [f"on_{event}" for event in EVENTS]
        own = [it for it in dir(self.object) if it.startswith("on_")]
        own = [it for it in own if callable(getattr(self.object, it))]
        for name in set(own) - set(methods):
            raise Refused("python", f"it would never be called: {unknown('method', name, methods)}")
        if not own:
            raise Refused("python", "it has no method for any event, such as `on_step_end`")
        self.setup = Setup(context)
        if hasattr(self.object, "setup"):
            self.object.setup(self.setup)
        narrowed = {f"on_{it['event']}" for it in self.setup._subscriptions}
        for name in narrowed - set(own):
            raise Refused("python", f"it subscribes to `{name[3:]}`, and has no method `{name}`")
        for name in sorted(set(own) - narrowed):
            self.setup.subscribe(name.removeprefix("on_"))

    def declaration(self) -> str:
        return self.setup._declaration()

    def on_event(self, call: Any) -> None:
        seeding.follow_torch()
        getattr(self.object, f"on_{call.kind}")(Event(call))
