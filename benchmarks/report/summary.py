"""The few lines that the terminal shows."""

from benchmarks.report.tables import sections
from benchmarks.report.wording import Json, one_line, size


def render_summary(document: Json) -> str:
    lines = [f"{side.upper()}: {document[side]['label']}" for side in "ab" if side in document]
    lines.append(document["headline"])
    for section in sections(document):
        lines += ["", f"{section.title} ({size(section.benchmark)}; ranges are 95% intervals)"]
        lines += [f"  {sentence}" for sentence in section.benchmark["findings"]]
    if document["warnings"]:
        lines += ["", "Warnings", *(f"  - {sentence}" for sentence in document["warnings"])]
    return "\n".join(map(one_line, lines))
