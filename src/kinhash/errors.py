"""The errors that users can cause."""


class KinhashError(Exception):
    """Something that the user can mend. The message names the cause and the next step."""


class NoRowsError(KinhashError):
    """A source holds no events."""


class RefitWarning(UserWarning):
    """A model file was fitted by an earlier release, and has been refitted in memory."""
