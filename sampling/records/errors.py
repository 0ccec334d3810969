"""The one error that is a user's to mend."""


class UsageError(Exception):
    """A mistake in a recipe, a file or a command. The message names the place and the remedy.

    The command line prints it without a traceback and exits with status 2.
    """
