"""The one error that users are meant to see."""


class InputError(ValueError):
    """The data or the settings cannot give a true result. The message says what to change."""
