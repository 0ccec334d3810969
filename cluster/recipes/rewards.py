"""The recipe's `rewards` section, and loading what it names."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from cluster.recipes.fields import Amount, Section, Table, Text
from rewards.user_code import RewardError, UserFunction, split_reference
from sampling.records.errors import UsageError

if TYPE_CHECKING:
    from rewards.custom import RewardMix
    from sampling.records.problem import Problem


def _reference(text: str) -> str:
    try:
        split_reference(text)
    except RewardError:
        raise ValueError("write it as file.py:function") from None
    return text


class RewardFunction(Section):
    function: Annotated[Text, AfterValidator(_reference)]
    """`file.py:function`, in verl's form or TRL's."""
    weight: float = 1
    """Its share of the reward. With 0 it is only logged."""
    kwargs: Table = {}
    """Passed to the function."""
    chat: bool | None = None
    """Whether a TRL function gets chat messages. `null`: if the prompt is messages, or it fails on text."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 60
    """Seconds that one call may take."""
    memory_gb: Annotated[float, Field(ge=0.25, le=2**20)] = 8
    """The most that its process may allocate."""


class Rewards(Section):
    functions: dict[Text, RewardFunction] = {}
    """Your own rewards, by name: `file.py:function`, or a table of the keys below."""
    grader_weight: Amount = 1
    """The weight of each row's built-in grader. Beside functions it must be given, if rows have golds."""

    @model_validator(mode="after")
    def _something_to_learn_from(self) -> Self:
        if "grader" in self.functions:
            raise ValueError("the built-in grader is logged as grader; give your function another name")
        if not self.functions and self.grader_weight != 1:
            raise ValueError("grader_weight needs functions to weigh the grader against")
        if not self.grader_weight and not any(own.weight for own in self.functions.values()):
            raise ValueError("every weight is 0, so there would be nothing to learn from")
        return self


def settle_rewards(raw: dict[str, Any], path: Callable[[Any], Any]) -> None:
    """Spells out the short forms, and makes paths absolute. Wrong types are left for validation."""
    section = raw.get("rewards") or {}
    if not isinstance(section, dict):
        section = {"functions": section}
    functions = _named(section.get("functions") or {})
    data = raw.get("data")
    if isinstance(data, dict) and ".py" in str(data.get("grader")):
        functions |= _named(data.pop("grader"))
        section.setdefault("grader_weight", 0)
    for own in functions.values():
        if isinstance(reference := own.get("function"), str) and ".py" in reference:
            file, _, name = reference.rpartition(".py")
            own["function"] = path(file + ".py") + name
    raw["rewards"] = section | {"functions": functions}


def _named(functions: Any) -> dict[str, dict[str, Any]]:
    """A table for each. Those in a list are named after their functions, and null removes one."""
    if not isinstance(functions, dict):
        listed = functions if isinstance(functions, list) else [functions]
        references = [str(own.get("function") if isinstance(own, dict) else own) for own in listed]
        names = ["compute_score" if own.endswith(".py") else own.rpartition(":")[2] for own in references]
        if len(functions := dict(zip(names, listed, strict=True))) < len(listed):
            raise UsageError(
                "Two of rewards.functions have the same name. Write them as {NAME: FILE:FUNCTION}."
            )
    kept = {name: own for name, own in functions.items() if own is not None}
    return {name: own if isinstance(own, dict) else {"function": own} for name, own in kept.items()}


def check_grader_weight(section: Rewards, problems: Sequence["Problem"]) -> None:
    """Refuse to guess whether reward functions take the built-in grader's place or add to it."""
    is_rewarded = any(function.weight for function in section.functions.values())
    has_golds = any(problem.gold is not None for problem in problems)
    if is_rewarded and has_golds and "grader_weight" not in section.model_fields_set:
        raise UsageError(
            "The recipe has reward functions, and its rows have golds that the built-in grader could read. "
            "Choose one:\n"
            "  rewards.grader_weight=0  Your functions are the whole reward, as in verl and TRL.\n"
            "  rewards.grader_weight=1  A right answer earns 1, and your functions are added to that."
        )


def load_rewards(section: Rewards, problems: Sequence["Problem"]) -> "RewardMix":
    """Reads the functions' source, and tries each on the first problem. Raises `UsageError`."""
    from rewards.custom import Reward, RewardMix, RewardProcess
    from sampling.run.cases import reward_case

    functions = {}
    for name, own in section.functions.items():
        try:
            settings: dict[str, Any] = own.model_dump() | {"function": UserFunction.read(own.function)}
            functions[name] = Reward(**settings)
            with closing(RewardProcess(functions[name])) as process:
                process.scores(
                    [reward_case(p, rf"The answer is \boxed{{{p.gold}}}.", [0]) for p in problems[:1]]
                )
        except RewardError as error:
            raise UsageError(f"In rewards.functions.{name}: {error}") from None
    return RewardMix(functions, section.grader_weight)
