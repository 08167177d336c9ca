"""The error that users can cause."""


class KinhashError(Exception):
    """Something that the user can mend. The message names the cause and the next step."""
