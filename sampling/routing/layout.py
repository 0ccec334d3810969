"""A bank's checkpoint: `router.json`, and a PEFT folder for each open adapter."""

ROUTER = "router.json"


def adapter_name(number: int) -> str:
    return f"adapter-{number + 1}"


def adapter_folder(name: str) -> str:
    return f"adapters/{name}"
