"""The errors that a user can mend. Commands print them without a traceback and exit 2."""


class InputError(ValueError):
    """A mistake in the config, the data or the use case. The message names the cause and the fix."""


class Unsupported(InputError):
    """A method cannot be derived from this use case, for the reason given."""


class InfeasibleStage(InputError):
    """A stage had no solution during a run. `lp_text` holds that model in LP format."""

    def __init__(self, message: str, lp_text: str = "") -> None:
        super().__init__(message)
        self.lp_text = lp_text
