"""From a statement's LaTeX to plain words, with its items numbered and its maths between `$` or `$$`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from string import ascii_lowercase
from typing import Any

from pylatexenc import latexwalker as nodes
from pylatexenc.latex2text import LatexNodes2Text
from pylatexenc.macrospec import EnvironmentSpec, LatexContextDb, MacroSpec

from benchmarks.claims.theorems import commands
from benchmarks.claims.theorems.types import UnusableStatementError

# What comes after a marker that the words mention, and not after one that begins an item.
MENTIONED = r"(?:[,.;)–-]|\s*$|\s*(?:and|or|holds?|is|are|be|impl\w+|fails?|above)\b)"

_ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii")
_COUNTER = re.compile(r"\$?\(?(\d+|[a-z]|[ivx]+)[.)]?\$?|[-–—•*]|\$\\bullet\$")
_OPTIONS = re.compile(r"(?:\\item|\\begin\{\w+\})\s*\[[^\[\]]*\]")
_MENTION = re.compile(rf"[\s~{{]\$?\((\d|[a-f]|[iv]{{1,3}})\)[$}}]?(?={MENTIONED}|\s*\$?\s*\\(?:[RL]|i[mf]))")
_PENDING = re.compile("(\\()?\ue003([^\ue003\ue004]*)\ue004(?(1)\\))")

# These stand for a citation and a reference, until the words around them have been looked at.
CITATION, REFERENCE = "\ue001", "\ue002"
OUTSIDE = "refers to something outside it"
_UNKNOWN = "an unknown command outside maths"
_TYPOGRAPHY = {"---": "—", "--": "–", "``": "“", "''": "”", "`": "‘", "~": " "}
_TYPED = re.compile("|".join(_TYPOGRAPHY))
_PROGRAM = re.compile(r"if(?!f$).*|else|fi|csname|input|verb|[egx]?def|let|item")
_LAST_MARK = re.compile(r"(?<![\\.])(?<!\\right)(?<!\\right )[.,;]$")
_LAST_SPACE = re.compile(r"(?:(?<!\\)\\[,;:! ]|\\q?quad|\\\\|[~\s]){1,20}$")
_LENGTH = r"-?[\d.]{1,8} ?(?:pt|em|ex|mu|[cm]m|in)\b"
_LAYOUT = re.compile(
    rf"(?<=\\\\)\[{_LENGTH}\]|\\(?:[hvm]skip|m?kern|itemsep|parskip|parindent)\s*(?:=\s*)?{_LENGTH}"
    r"|(?:(?<=\\begin\{aligned\})|(?<=\\begin\{gathered\}))\[[tcb]\]"
)
_BROKEN_OFF = re.compile(r"(?<!\$)\$ \$(?=[=<>+]|\\(?:[lg]eq?|neq?|equiv)\b)|(?<=[=<>+])\$ \$(?!\$)")
_SYMBOLS = LatexNodes2Text(latex_context=commands.SYMBOLS)

_CONTEXT = LatexContextDb()
_CONTEXT.add_context_category(
    "statements",
    macros=[MacroSpec(name, arguments) for name, arguments in commands.ARGUMENTS.items()],
    environments=[
        *(EnvironmentSpec(name, arguments) for name, arguments in commands.LISTS.items()),
        *(EnvironmentSpec(name + star, "{") for name in ("alignat", "IEEEeqnarray") for star in ("", "*")),
    ],
)
_CONTEXT.set_unknown_macro_spec(MacroSpec(""))
_CONTEXT.set_unknown_environment_spec(EnvironmentSpec(""))


@dataclass
class _OpenList:
    style: Sequence[str]
    count: int = 0


class ItemNumbering:
    """Numbers a statement's items, so that what it says of "(2)" or "(b)" still points at the right one.

    Items are (1), (2), … and those inside them (a), (b), …, unless the words name them otherwise.
    """

    def __init__(self, latex: str) -> None:
        self._mentioned = set(_MENTION.findall(_OPTIONS.sub("", latex)))
        self._only_list = len(re.findall(r"\\begin\{(?:enum|item)", latex)) < 2
        self._referenced = set(re.findall(r"ref\{([^{}]*)\}", latex))
        self._signs = [r"\ast", r"\dagger", r"\ddagger"]
        self._lists: list[_OpenList] = []
        self._marker = ""
        self._labels: dict[str, str] = {}

    @contextmanager
    def inside_a_list(self, options: str) -> Iterator[None]:
        r"""Number items as those of a new list, whose `options` are such as `(i)` or `label=(\alph*)`."""
        style: Sequence[str] = ((), ascii_lowercase, _ROMAN)[min(len(self._lists), 2)]
        for markers, declared in ((ascii_lowercase, r"\\alph|\ba\b"), (_ROMAN, r"\\roman|\bi\b")):
            # The only list may have been given its style in the preamble.
            if self._mentioned & set(markers[:6]) and (self._only_list or re.search(declared, options)):
                style = markers
        outer = self._marker
        self._lists.append(_OpenList(style))
        yield
        self._lists.pop()
        self._marker = outer

    def item(self, typed: str) -> str:
        """Return the next item's marker. A `typed` one stays if it is a name or may be mentioned."""
        self._lists = self._lists or [_OpenList(())]
        last, counter = self._lists[-1], _COUNTER.fullmatch(typed)
        last.count += 1
        if typed and not counter:
            self._marker = typed
        elif counter and counter[1] and self._mentioned:
            self._marker = f"({counter[1]})"
        else:
            self._marker = f"({last.style[last.count - 1] if last.count <= len(last.style) else last.count})"
        return self._marker

    def label(self, name: str) -> None:
        r"""Record that a `\label` names the current item."""
        if self._marker:
            self._labels[name] = self._marker

    def equation_sign(self, equation: str) -> str | None:
        """Return a sign such as (∗) for an equation that is referred to. A number could be an item's."""
        label = re.search(r"\\label\{([^{}]*)\}", equation)
        if not (label and label[1] in self._referenced and self._signs):
            return None
        sign = f"({self._signs.pop(0)})"
        self._labels[label[1]] = f"${sign}$"
        return sign

    def reference(self, name: str) -> str:
        r"""Return a placeholder for a `\ref`, which `resolved` fills in, since the label may come later."""
        return f"\ue003{name}\ue004"

    def resolved(self, text: str, otherwise: str) -> str:
        """Replace each placeholder by its marker, or by `otherwise` if its label is not in the statement."""
        return _PENDING.sub(lambda match: self._labels.get(match[2], otherwise), text)


def render(latex: str, plain: bool = False) -> str:
    """Return LaTeX as one line of words, with maths between `$` or `$$`. Raises `UnusableStatementError`.

    In `plain` text, such as tables hold, `%`, `~` and braces outside maths mean themselves.
    """
    latex = _LAYOUT.sub(" ", re.sub(r"(?<!\\)%", r"\\%", latex))
    try:
        # The parser is content with a formula that the text ends inside, but not with a brace that it does.
        walker = nodes.LatexWalker(f"{{{latex} }}", _CONTEXT, tolerant_parsing=False)
        group = walker.get_latex_braced_group(0)[0]
        if group.len < len(latex) + 3:
            raise UnusableStatementError("does not parse")
        renderer = _PlainTextRenderer(latex, plain)
        text = renderer.numbering.resolved(renderer.words(group.nodelist), REFERENCE)
    except (nodes.LatexWalkerError, RecursionError):
        raise UnusableStatementError("does not parse") from None
    # Text that was recognised from a page has formulas in two halves, where a line ended.
    return _BROKEN_OFF.sub(" ", " ".join(text.split()))


class _PlainTextRenderer:
    """Walks pylatexenc's nodes: `words` those outside maths, and `_maths` those inside it."""

    def __init__(self, latex: str, plain: bool) -> None:
        self.numbering = ItemNumbering(latex)
        self._plain = plain

    def words(self, children: Iterable[Any]) -> str:
        """Return the plain text of nodes that stand outside maths."""
        text = ""
        for part in map(self._word, children):
            # Two formulas that touch would read as the start of a display.
            text += f" {part}" if text.endswith("$") and part.startswith("$") else part
        return text

    def _word(self, node: Any) -> str:
        if isinstance(node, nodes.LatexCharsNode):
            if self._plain:
                return re.sub(r"(?<! )~(?! )", " ", node.chars)
            return _TYPED.sub(lambda match: _TYPOGRAPHY[match[0]], node.chars)
        if isinstance(node, nodes.LatexGroupNode):
            inner = self.words(node.nodelist)
            return f"{{{inner}}}" if self._plain and "\\" not in node.latex_verbatim() and inner else inner
        if isinstance(node, nodes.LatexMathNode):
            formula = self._maths(node.nodelist)
            return _inline(formula) if node.displaytype == "inline" else _display(formula)
        if isinstance(node, nodes.LatexEnvironmentNode):
            return self._environment(node)
        return self._command(node)

    def _command(self, node: Any) -> str:
        name, space = node.macroname, node.macro_post_space
        if name == "label":
            self.numbering.label(_argument_source(node, -1))
        if name in commands.DROPPED or name in commands.FONTS:
            if name in commands.BREAKS:
                return " "
            return space if name == "xspace" else ""
        if name in commands.SPACES or name == "\\":
            return " "
        if name in commands.CITATIONS:
            return CITATION
        if name in commands.REFERENCES:
            return self.numbering.reference(_argument_source(node, -1))
        if name == "item":
            return f" {self.numbering.item(self.words(_argument(node, 0)).strip())} "
        if name == "ensuremath":
            return _inline(self._maths(_argument(node, -1)))
        if name == "enquote":
            return f"“{self.words(_argument(node, -1))}”"
        if name == "texorpdfstring":
            return self.words(_argument(node, 0))
        if name in commands.TEXTS or name in commands.STYLES or name in commands.UNWRAPPED:
            return self.words(_argument(node, -1))
        if name in commands.DIAGRAMS:
            raise UnusableStatementError("a diagram or table")
        return _symbol(node)

    def _environment(self, node: Any) -> str:
        name = node.environmentname.rstrip("*")
        if name in commands.ASIDES:
            return " "
        if name in commands.WRAPPERS:
            return f" {self.words(node.nodelist)} "
        if name in commands.LISTS:
            with self.numbering.inside_a_list(_argument_source(node, 0) if node.nodeargd.argnlist else ""):
                return f" {self.words(node.nodelist)} "
        if name == "math":
            return _inline(self._maths(node.nodelist))
        if name in commands.DISPLAYS:
            sign = None if commands.DISPLAYS[name] else self.numbering.equation_sign(node.latex_verbatim())
            return _display(self._formula(node), sign)
        raise UnusableStatementError("a diagram or table" if name in commands.DIAGRAMS else _UNKNOWN)

    def _maths(self, children: Iterable[Any]) -> str:
        formula = ""
        for part in map(self._formula, children):
            joins = part[:1].isalpha() and re.search(r"\\[A-Za-z]+\Z", formula[-40:])
            formula += f" {part}" if joins else part
        return formula

    def _formula(self, node: Any) -> str:
        if isinstance(node, nodes.LatexCharsNode):
            return node.chars
        if isinstance(node, nodes.LatexGroupNode):
            return f"{{{self._maths(node.nodelist)}}}"
        if isinstance(node, nodes.LatexMathNode):
            raise UnusableStatementError("does not parse")
        if isinstance(node, nodes.LatexEnvironmentNode):
            return self._block(node.environmentname, self._maths(node.nodelist))
        name = node.macroname
        if name in commands.DIAGRAMS:
            raise UnusableStatementError("a diagram or table")
        if name in commands.REFERENCES or name in commands.CITATIONS:
            raise UnusableStatementError(OUTSIDE)
        if _PROGRAM.fullmatch(name):
            raise UnusableStatementError("a macro that cannot be expanded")
        if name in commands.DROPPED:
            return " " if name in commands.BREAKS else ""
        if name in commands.UNWRAPPED:  # a box holds its maths between dollar signs of its own
            parts = (
                (child.nodelist if isinstance(child, nodes.LatexMathNode) else [child])
                for child in _argument(node, -1)
            )
            return self._maths(chain.from_iterable(parts))
        if name == "intertext":
            return self._text_in_maths("text", _argument(node, -1)) + r" \\"
        if name in commands.TEXTS:
            return self._text_in_maths(name, _argument(node, -1))
        if name in commands.STYLES and node.nodeargd:
            return rf"\{name}{{{self._maths(_argument(node, -1))}}}"
        return node.latex_verbatim()

    def _block(self, environment: str, rows: str) -> str:
        """Return an environment's rows in a form that may stand between `$$`."""
        name = environment.rstrip("*")
        if name in commands.DIAGRAMS:
            raise UnusableStatementError("a diagram or table")
        if name == "eqnarray":
            rows = re.sub(r"&([^&]{0,20})&", r"&\1", rows)
        elif name == "multline":
            rows = rows if r"\begin" in rows else rows.replace("\\\\", " ")
        environment = commands.DISPLAYS.get(name, "aligned" if name == "split" else environment)
        if name in commands.DISPLAYS:
            rows = _trimmed(rows)
            if not re.search(r"&|\\\\", rows):
                return rows
        return rf"\begin{{{environment}}} {rows} \end{{{environment}}}" if environment else rows

    def _text_in_maths(self, name: str, children: Iterable[Any]) -> str:
        r"""Turn `\text{if $x$}` into `\text{if }x`, so that no dollar sign lies inside a formula."""
        command = "text" if name in ("mbox", "hbox", "emph", "textup", "textnormal") else name
        parts = re.split(r"(?<!\\)\$", self.words(children))
        if CITATION in (text := "".join(parts)) or self.numbering.resolved(text, REFERENCE) != text:
            raise UnusableStatementError(OUTSIDE)
        parts[::2] = (re.sub(r"([%&#_{}])", r"\\\1", words) for words in parts[::2])
        return "".join(part if at % 2 else rf"\{command}{{{part}}}" for at, part in enumerate(parts) if part)


def _symbol(node: Any) -> str:
    """Return the text of an accented letter, or of a letter or mark that takes no argument."""
    name = node.macroname
    if name in ("$", "{", "}", "%", "&", "#", "_"):
        return r"\$" if name == "$" else name
    if name in commands.ACCENTS and re.fullmatch(r"[^\W\d_]|\\[ij]", _argument_source(node, 0)):
        return _SYMBOLS.macro_node_to_text(node)
    symbol = getattr(commands.SYMBOLS.get_macro_spec(name), "simplify_repl", None)
    if not isinstance(symbol, str) or not re.fullmatch(r"[^%$\\]+", symbol):
        raise UnusableStatementError(_UNKNOWN)
    # After a letter such as \ss, a space only ends the command's name.
    return symbol if symbol.isalpha() and len(name) <= 2 else symbol + node.macro_post_space


def _argument(node: Any, index: int) -> list[Any]:
    if node.nodeargd is None:  # the command is itself another's argument, with no braces
        raise UnusableStatementError("does not parse")
    argument = node.nodeargd.argnlist[index]
    if getattr(argument, "chars", "").startswith("$"):
        raise UnusableStatementError("does not parse")
    return [] if argument is None else getattr(argument, "nodelist", [argument])


def _argument_source(node: Any, index: int) -> str:
    return "".join(child.latex_verbatim() for child in _argument(node, index)).strip()


def _trimmed(formula: str) -> str:
    return _LAST_SPACE.sub("", formula).strip()


def _inline(formula: str) -> str:
    """Put a formula between dollars, and move the sentence's punctuation out of it."""
    formula = _trimmed(formula)
    mark = formula[-1] if _LAST_MARK.search(formula) else ""
    formula = _trimmed(formula.removesuffix(mark))
    return f"${formula}${mark}" if formula else mark


def _display(formula: str, sign: str | None = None) -> str:
    """Put a formula between `$$`, with `sign` in place of its number."""
    formula = _trimmed(re.sub(r"\\l?eqno\b.*", "", formula, flags=re.DOTALL))
    formula = re.sub(r"\\text\{ ?([.,;]) ?\}$", r"\1", formula)
    if sign:
        mark = formula[-1] if _LAST_MARK.search(formula) else ""
        formula = rf"{formula.removesuffix(mark)} \qquad {sign}{mark}"
    return f" $${formula}$$ " if formula else " "
