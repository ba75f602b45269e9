"""The one error that users are meant to see."""


class InputError(Exception):
    """Bad input. The message names the file or field and, where there is one, the cure."""


def refuse(problems: list[str]) -> None:
    """Raises one error that lists them all, if there are any."""
    if problems:
        raise InputError("\n".join(problems))
