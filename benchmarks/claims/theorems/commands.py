"""What becomes of each standard command and environment. Arguments are written as pylatexenc has them."""

from collections.abc import Mapping

from pylatexenc import latex2text


def _each(names: str, arguments: str = "") -> dict[str, str]:
    return dict.fromkeys(names.split(), arguments)


FONTS = _each("em it bf rm sl sf sc tt")
BREAKS: Mapping[str, str] = {
    **_each("noindent indent smallskip medskip bigskip hfill hfil vfill"),
    **_each("hspace vspace", "*{"),
    "linebreak": "[",
}
DROPPED: Mapping[str, str] = {
    **_each("itshape bfseries upshape slshape scshape rmfamily sffamily ttfamily mdseries normalfont"),
    **_each("tiny scriptsize footnotesize small normalsize large Large boldmath unboldmath centering sloppy"),
    **_each("LARGE huge Huge raggedright leavevmode ignorespaces unskip begingroup endgroup"),
    **_each("thanksref tnoteref titlenote fnref zlabel", "{"),
    **BREAKS,
    **_each("qed qedhere nonumber notag protect relax xspace allowbreak nobreak nobreakdash samepage"),
    **_each("phantomsection allowdisplaybreaks newpage clearpage leanok mathlibok notready / - @"),
    **_each("nolinebreak pagebreak nopagebreak displaybreak footnotemark", "["),
    **_each("label index footnote footnotetext marginpar todo thanks color", "[{"),
    **_each("tag phantom hphantom vphantom lean uses", "*{"),
    **_each("setlength addtolength setcounter addtocounter", "{{"),
}
# Only the last argument of these is kept.
UNWRAPPED: Mapping[str, str] = {
    **_each("ensuremath lefteqn shoveleft shoveright", "{"),
    **_each("textcolor colorbox href hyperlink hypertarget", "[{{"),
    **_each("hyperref smash", "[{"),
    **_each("scalebox raisebox", "{[{"),
    "resizebox": "*{{{",
}
# Inside maths these hold words, and outside it they are styling.
TEXTS = _each("text textrm textit textbf textsf texttt textsc textsl textup textnormal emph mbox hbox", "{")
STYLES = _each("underline uline fbox centerline textmd url MakeUppercase uppercase textsuperscript", "{")
CITATIONS = _each("cite citep citet citealp citealt cites parencite textcite autocite footcite", "*[[{")
REFERENCES = _each("ref eqref cref Cref autoref pageref nameref vref labelcref zcref thmref lemref", "*{")
ACCENTS = _each("' ` ^ \" ~ = . c v u H k r d b", "{")
SPACES = _each("par newline quad qquad enspace thinspace space , ; : !") | dict.fromkeys(" \n\t", "")
OTHERS: Mapping[str, str] = {"item": "[", "\\": "*", "texorpdfstring": "{{", "intertext": "{", "enquote": "{"}
DIAGRAMS = frozenset(
    {"xymatrix", "xy", "xygraph", "includegraphics", "tikz", "tikzcd", "tikzpicture", "CD", "picture"}
    | {"diagram", "figure", "table", "tabular", "ydiagram", "ytableau", "young", "pspicture"}
)

# The environment that stands for each display between `$$`.
DISPLAYS: Mapping[str, str] = {
    **_each("equation displaymath dmath multline"),
    **_each("align flalign alignat eqnarray IEEEeqnarray", "aligned"),
    "gather": "gathered",
}
LISTS = _each("enumerate itemize description compactenum compactitem inparaenum enumerate* asparaenum", "[")
ASIDES = frozenset({"slogan", "reference", "history", "proof"})
WRAPPERS = frozenset({"center", "quote", "quotation", "flushleft", "subequations", "samepage", "sloppypar"})

OPERATORS = (
    *("Hom", "Mor", "End", "Aut", "Ext", "Tor", "Ob", "Ker", "Coker", "Coim", "coker", "colim"),
    *("Spec", "Proj", "Pic", "Gal", "Sh", "Sch", "QCoh"),
)

ARGUMENTS = {**DROPPED, **UNWRAPPED, **TEXTS, **STYLES, **CITATIONS, **REFERENCES, **ACCENTS, **OTHERS}
SYMBOLS = latex2text.get_default_latex_context_db()
_STRUCTURE = frozenset({"begin", "end", "title", "newtheorem", "left", "right", "[", "]", "(", ")", "par"})


def is_ours(name: str) -> bool:
    r"""Whether a paper's definition is ignored. Short names are not: papers take `\d` and `\H` for maths."""
    return name in _STRUCTURE or (name in ARGUMENTS and name not in ACCENTS and name not in ("tag", "index"))


def is_standard(name: str) -> bool:
    return SYMBOLS.get_macro_spec(name) is not None or name in FONTS
