"""The few lines that the terminal shows."""

from benchmarks.report.figures import Json
from benchmarks.report.findings import size
from benchmarks.report.wording import one_line


def render_summary(report: Json) -> str:
    lines = [report["headline"]]
    for name, benchmark in report["benchmarks"].items():
        lines += ["", f"{name} ({size(benchmark)}; ranges are 95% intervals)"]
        lines += [f"  {sentence}" for sentence in benchmark["findings"]]
    if report["warnings"]:
        lines += ["", "Warnings", *(f"  - {sentence}" for sentence in report["warnings"])]
    return "\n".join(map(one_line, lines))
