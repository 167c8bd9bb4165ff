"""The one failure that ends a command with a single line and exit status 2."""


class UserError(Exception):
    """Bad usage, configuration or input. The message names the cause and, where it can, the remedy."""


def cause(error: BaseException) -> str:
    """The reason without the address or file name that libraries append, which may hold a password."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
