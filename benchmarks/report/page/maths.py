"""Finds the formulas in a model's text and turns them into MathML, which browsers draw by themselves."""

import re
from functools import lru_cache

from math_core import LatexError, LatexToMathML

# Plain text, or a formula as its source and its MathML.
Part = str | tuple[str, str]

# The converter recurses, and overflows the stack on some thousands of nested braces.
_LONGEST = 2000
# A body cannot hold its own opener, so that text full of unclosed openers is still read in linear time.
_FORMULA = re.compile(
    r"""(?=[\\$])(?:
      \\[\\$]
    | \\\( (?P<inline> (?:[^\\]++|\\[^()])++ ) \\\)
    | \\\[ (?P<block> (?:[^\\]++|\\[^][])++ ) \\\]
    | \$\$ (?P<block_dollars> (?:[^\\$]++|\\.)++ ) \$\$
    | \$ (?P<dollars> (?!\s) (?:[^\\$\n]++|\\.|\n(?!\n))++ (?<!\s) | (?=[^$\n]*[\\^]) (?:[^\\$\n]++|\\.)++ )
      \$ (?!\d)
    | (?P<block_environment> \\begin\{(?P<name>(?:align|equation|gather)\*?)\}
      (?:[^\\]++|\\(?!(?:begin|end)\{(?:align|equation|gather)).)*+ \\end\{(?P=name)\} )
    | (?P<box> \\boxed\{ (?:[^{}]++|\{ (?:[^{}]++|\{ (?:[^{}]++|\{[^{}]*+\})*+ \})*+ \})*+ \} )
    )""",
    re.VERBOSE | re.DOTALL,
)
# Definitions can grow without bound, and labels and references would put ids and links on the page.
_REFUSED = re.compile(r"\\(?:[egx]?def|let|\w*command|Declare\w*|label|\w*ref)(?![a-zA-Z])")
_CONVERTER = LatexToMathML(
    macros=dict.fromkeys(["hbox", "mbox", "textmd", "textnormal", "textup"], r"\text{#1}")
    | {"textsl": r"\textit{#1}"},
    allow_unreliable_rendering=True,
    fancy_error=False,
)


def typeset(text: str) -> list[Part]:
    """Split a text into plain parts and formulas, which add up to it. A faulty formula stays text."""
    parts: list[Part] = []
    done = 0
    for found in _FORMULA.finditer(text):
        kind = found.lastgroup
        if kind and (mathml := _mathml(found[kind], kind.startswith("block"))):
            before, end = text[done : found.start()], found.end()
            if kind.startswith("block"):
                # A block has margins of its own, so it takes in the blank lines around it.
                before = before.rstrip()
                while text.startswith("\n", end):
                    end += 1
            parts += [before, (text[done + len(before) : end], mathml)]
            done = end
    return [*parts, text[done:]]


def typeset_answer(answer: str) -> list[Part]:
    """Typeset an answer or a gold, which is LaTeX without delimiters if it is LaTeX at all."""
    mathml = re.search(r"[\\^]", answer) and _mathml(answer, False)
    return [(answer, mathml)] if mathml else typeset(answer)


def _mathml(latex: str, block: bool) -> str | None:
    return _convert(latex, block) if len(latex) <= _LONGEST else None


@lru_cache(maxsize=4096)
def _convert(latex: str, block: bool) -> str | None:
    if _REFUSED.search(latex):
        return None
    try:
        # A model that writes a bare % means per cent. To LaTeX it would hide the rest of the line.
        return _CONVERTER.convert_with_local_state(re.sub(r"(?<!\\)%", r"\\%", latex), displaystyle=block)
    except LatexError:
        return None
