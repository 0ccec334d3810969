from sampling.routing.router import ROUTER_FILE as ROUTER  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.routing.router import adapter_folder as adapter_folder  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.routing.router import adapter_name as adapter_name  # noqa  # fmt: skip  # isort: skip  FORWARD
