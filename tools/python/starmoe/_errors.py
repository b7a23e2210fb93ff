"""The exceptions. Their messages are those of the command line."""


class Error(RuntimeError):
    """Something failed. The command line would exit with status 1."""

    __module__ = "starmoe"


class InputError(Error, ValueError):
    """A recipe, an argument or a file is at fault. The command line would exit with status 2."""

    __module__ = "starmoe"
