"""The one error that is a user's to mend."""

from sampling.records.credentials import hide_secrets


class UsageError(Exception):
    """A mistake in a recipe, a file or a command. The message names the place and the remedy.

    The command line prints it without a traceback and exits with status 2. A URL in the message loses
    its password and signature.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(hide_secrets(str(message)))
