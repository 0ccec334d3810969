"""What becomes of each standard command and environment. Arguments are written as pylatexenc has them."""

from collections.abc import Mapping

from pylatexenc import latex2text


def _with_arguments(names: str, arguments: str = "") -> dict[str, str]:
    return dict.fromkeys(names.split(), arguments)


FONTS = _with_arguments("em it bf rm sl sf sc tt")
BREAKS: Mapping[str, str] = {
    **_with_arguments("noindent indent smallskip medskip bigskip hfill hfil vfill"),
    **_with_arguments("hspace vspace", "*{"),
    "linebreak": "[",
}
DROPPED: Mapping[str, str] = {
    **_with_arguments(
        "itshape bfseries upshape slshape scshape rmfamily sffamily ttfamily mdseries normalfont"
    ),
    **_with_arguments(
        "tiny scriptsize footnotesize small normalsize large Large boldmath unboldmath centering sloppy"
    ),
    **_with_arguments("LARGE huge Huge raggedright leavevmode ignorespaces unskip begingroup endgroup"),
    **_with_arguments("thanksref tnoteref titlenote fnref zlabel", "{"),
    **BREAKS,
    **_with_arguments(
        "qed qedhere nonumber notag protect relax xspace allowbreak nobreak nobreakdash samepage"
    ),
    **_with_arguments("phantomsection allowdisplaybreaks newpage clearpage leanok mathlibok notready / - @"),
    **_with_arguments("nolinebreak pagebreak nopagebreak displaybreak footnotemark", "["),
    **_with_arguments("label index footnote footnotetext marginpar todo thanks color", "[{"),
    **_with_arguments("tag phantom hphantom vphantom lean uses", "*{"),
    **_with_arguments("setlength addtolength setcounter addtocounter", "{{"),
}
# Only the last argument of these is kept.
UNWRAPPED: Mapping[str, str] = {
    **_with_arguments("ensuremath lefteqn shoveleft shoveright", "{"),
    **_with_arguments("textcolor colorbox href hyperlink hypertarget", "[{{"),
    **_with_arguments("hyperref smash", "[{"),
    **_with_arguments("scalebox raisebox", "{[{"),
    "resizebox": "*{{{",
}
# Inside maths these hold words, and outside it they are styling.
TEXTS = _with_arguments(
    "text textrm textit textbf textsf texttt textsc textsl textup textnormal emph mbox hbox", "{"
)
STYLES = _with_arguments(
    "underline uline fbox centerline textmd url MakeUppercase uppercase textsuperscript", "{"
)
CITATIONS = _with_arguments(
    "cite citep citet citealp citealt cites parencite textcite autocite footcite", "*[[{"
)
REFERENCES = _with_arguments(
    "ref eqref cref Cref autoref pageref nameref vref labelcref zcref thmref lemref", "*{"
)
ACCENTS = _with_arguments("' ` ^ \" ~ = . c v u H k r d b", "{")
SPACES = _with_arguments("par newline quad qquad enspace thinspace space , ; : !") | dict.fromkeys(
    " \n\t", ""
)
OTHERS: Mapping[str, str] = {"item": "[", "\\": "*", "texorpdfstring": "{{", "intertext": "{", "enquote": "{"}
DIAGRAMS = frozenset(
    {"xymatrix", "xy", "xygraph", "includegraphics", "tikz", "tikzcd", "tikzpicture", "CD", "picture"}
    | {"diagram", "figure", "table", "tabular", "ydiagram", "ytableau", "young", "pspicture"}
)

# The environment that stands for each display between `$$`.
DISPLAYS: Mapping[str, str] = {
    **_with_arguments("equation displaymath dmath multline"),
    **_with_arguments("align flalign alignat eqnarray IEEEeqnarray", "aligned"),
    "gather": "gathered",
}
LISTS = _with_arguments(
    "enumerate itemize description compactenum compactitem inparaenum enumerate* asparaenum", "["
)
ASIDES = frozenset({"slogan", "reference", "history", "proof"})
WRAPPERS = frozenset({"center", "quote", "quotation", "flushleft", "subequations", "samepage", "sloppypar"})

OPERATORS = (
    *("Hom", "Mor", "End", "Aut", "Ext", "Tor", "Ob", "Ker", "Coker", "Coim", "coker", "colim"),
    *("Spec", "Proj", "Pic", "Gal", "Sh", "Sch", "QCoh"),
)

ARGUMENTS = {**DROPPED, **UNWRAPPED, **TEXTS, **STYLES, **CITATIONS, **REFERENCES, **ACCENTS, **OTHERS}
SYMBOLS = latex2text.get_default_latex_context_db()
_STRUCTURE = frozenset({"begin", "end", "title", "newtheorem", "left", "right", "[", "]", "(", ")", "par"})


def is_reserved(name: str) -> bool:
    r"""Return whether a paper's redefinition is ignored. Short names such as `\d` may be redefined."""
    return name in _STRUCTURE or (name in ARGUMENTS and name not in ACCENTS and name not in ("tag", "index"))


def is_standard(name: str) -> bool:
    """Return whether LaTeX itself defines the command."""
    return SYMBOLS.get_macro_spec(name) is not None or name in FONTS
