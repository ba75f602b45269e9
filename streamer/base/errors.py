"""The one error that users are meant to see."""


class InputError(Exception):
    """Bad input. The message names the file or field and, where there is one, the cure."""
