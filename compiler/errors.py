"""Errors that a user can act on. Anything else that escapes is a bug in fusetune."""


class FusetuneError(Exception):
    """The base of every error that fusetune raises on purpose."""


class TraceError(FusetuneError):
    """A function does something that cannot be compiled."""


class ScheduleError(FusetuneError, ValueError):
    """A knob has a value that it cannot take."""


class ArgumentError(FusetuneError, ValueError):
    """Arguments do not fit the program that they are given to."""


class CheckError(FusetuneError):
    """A running program met an index out of range or a failed assertion."""


class FormatError(FusetuneError):
    """Stored data is damaged, or comes from a newer fusetune."""


class NotTunedError(FusetuneError):
    """A tuned schedule was required, and none serves."""


class InvalidProgramError(FusetuneError):
    """The verifier found a program that breaks the rules of the IR."""


class PerformanceWarning(UserWarning):
    """The answers are right, but come more slowly than they should."""


def cause_of(error: Exception) -> str:
    """Our errors explain themselves. Any other needs its kind."""
    return str(error) if isinstance(error, FusetuneError) else f"{type(error).__name__}: {error}"
