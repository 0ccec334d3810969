"""Why one request to a model got nothing usable. The other requests may well succeed."""


class NoReply(Exception):
    """The message is a short reason, and holds no key."""


class Refused(NoReply):
    """The model, or its provider's filter, declined to answer."""


class TooLong(NoReply):
    """It does not fit in the model's context."""
