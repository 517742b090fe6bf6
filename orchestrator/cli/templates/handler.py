from orchestrator import Event


class StopWhenGood:
    """Stops the run once the validation loss has been below a bound often enough."""

    def __init__(self, below: float, times: int) -> None:
        self.below, self.times = below, times
        self.count = 0

    # A method `on_EVENT` subscribes to that event.
    def on_phase_scored(self, event: Event) -> None:
        if event.phase == "valid" and event.metrics["loss"] < self.below:
            self.count += 1
            if self.count >= self.times:
                event.stop()

    # These two keep the count in checkpoints, so that a resumed run goes on with it.
    def state_dict(self) -> dict[str, int]:
        return {"count": self.count}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.count = state["count"]
