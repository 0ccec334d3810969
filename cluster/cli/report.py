"""`report` and `compare`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from sampling.checkpoints.downloads import downloading
from sampling.records.errors import UsageError

if TYPE_CHECKING:
    from benchmarks.data.samples.grades import GradingOptions
    from benchmarks.report.options import Options

Flag = Annotated[bool, Parameter(negative=())]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Analysis:
    """What `report` and `compare` both take.

    Parameters
    ----------
    k
        The numbers of draws for Pass, Maj and Best, such as 1,8. By default, powers of two.
    t
        The numbers of checkpoints to spread the draws over, such as 1,8.
    common
        Keep to the problems that every side and checkpoint has.
    regrade
        Grade every sample with retainrl's graders, whatever grade it has.
    grader
        The grader for samples that are graded here, if not their own or auto.
    metric
        The metric that is the grade, in lm-evaluation-harness's and verl's files.
    base_rate
        The share of claims that are false in practice, for the precision of a False verdict.
    """

    k: Annotated[str | None, Parameter(name=("-k", "--k"))] = None
    t: Annotated[str | None, Parameter(name=("-t", "--t"))] = None
    common: Flag = False
    regrade: Flag = False
    grader: str | None = None
    metric: str | None = None
    base_rate: float = 0.01

    def checked(self) -> tuple["Options", "GradingOptions"]:
        from benchmarks.data.samples.grades import GradingOptions
        from benchmarks.report.options import Options
        from rewards.graders import GRADERS

        if not 0 < self.base_rate < 1:
            raise UsageError(
                f"--base-rate cannot be {self.base_rate:g}. Give a fraction, such as 0.05 for 5%."
            )
        if self.grader not in (None, "auto", *GRADERS):
            raise UsageError(f"There is no grader {self.grader!r}. Choose from auto, {', '.join(GRADERS)}.")
        options = Options(_numbers("-k", self.k), _numbers("-t", self.t), self.base_rate, self.common)
        return options, GradingOptions(self.regrade, self.grader, self.metric)


@downloading()
def report(*inputs: str, out: str | None = None, analysis: Analysis | None = None) -> None:
    """Write report.html, report.json and report.md from runs or samples files.

    Parameters
    ----------
    inputs
        Run directories, samples files, or the outputs of lm-evaluation-harness, verl or the Qwen maths
        harness, by path or URL. `example` is a shipped run.
    out
        The folder or URL to write to. A single run needs none.
    """
    from cluster.jobs.report import report_inputs

    if not inputs:
        raise UsageError("Name a run or a samples file, or try: retainrl report example --out report")
    print(report_inputs(inputs, out, *(analysis or Analysis()).checked()))


@downloading()
def compare(a: str, b: str, /, *, out: str, analysis: Analysis | None = None) -> None:
    """Test B against A, problem by problem, and write compare.html, compare.json and compare.md.

    Parameters
    ----------
    a
        A samples file, a run (its last checkpoint) or RUN:step-N. PATH:NAME picks one of several runs in
        PATH. Join several seeds with commas.
    b
        The same, for the side that is tested.
    out
        The folder or URL to write to.
    """
    from cluster.jobs.report import compare_inputs

    print(compare_inputs(a, b, out, *(analysis or Analysis()).checked()))


def _numbers(flag: str, text: str | None) -> tuple[int, ...]:
    words = (text or "").replace(",", " ").split()
    if text is not None and not (
        words and all(word.isdecimal() and len(word) < 10 and int(word) for word in words)
    ):
        raise UsageError(f"{flag} cannot be {text!r}. Give whole numbers from 1, such as {flag} 1,8.")
    return tuple(map(int, words))
