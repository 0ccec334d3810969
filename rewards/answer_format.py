from rewards.extraction import BOX as BOX  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.extraction import REQUEST_FOR_A_BOX as REQUEST_FOR_A_BOX  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.extraction import VERDICT_BOX as VERDICT_BOX  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.extraction import other_format as other_format  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.extraction import prompt_of as prompt_of  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.extraction import requested_formats as requested_formats  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.extraction import unreadable_request as unreadable_request  # noqa  # fmt: skip  # isort: skip  FORWARD
