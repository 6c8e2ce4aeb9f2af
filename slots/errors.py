"""Why the scheduler refuses or fails a request."""


class Unservable(ValueError):
    """A request that could never be served."""


class PromptTooLong(Unservable):
    def __init__(self, tokens: int, window: int) -> None:
        super().__init__(f"the prompt has {tokens} tokens and the window is {window}")
        self.tokens = tokens
        self.window = window


class Overloaded(Exception):
    """The queue is full."""


class Stopped(Exception):
    """The scheduler takes no more work."""


class SamplingError(Exception):
    """The request's own settings left no token to choose."""
