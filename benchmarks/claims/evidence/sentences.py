"""The top layer of the reader: clauses, connectives and quantifiers."""

from collections.abc import Callable

from benchmarks.claims.evidence.phrases import Binder, PhraseReader, names_of
from benchmarks.claims.evidence.relations import MAX_LISTED, ORDERS
from benchmarks.claims.evidence.tree import ZERO, Node, both, exists, implies, joined, negated, node
from benchmarks.claims.evidence.words import ADJECTIVES

_UNIVERSAL = ("every", "any")
_NEEDING_NO_COMMA = ("exists", "quantity", "formula", "the")


class SentenceReader(PhraseReader):
    _generic = both()  # what "An odd square is …" says of its subject

    def statement(self) -> Node:
        claim = self._claim()
        self.skip(".")
        self.require(not self.next)
        return implies(self._generic, claim)

    def _claim(self) -> Node:
        return self.deeper(self._any_claim)

    def _any_claim(self) -> Node:
        while self.skip("then", ":"):
            pass
        if self.skip("for", "forall"):
            return self._for_some() if self.next == "some" else self._for_all()
        if word := self.skip("if", "when", "let"):
            return self._conditional(self._lists(hypothesis=True), [], word == "let")
        if self.skip("untrue"):
            leading = self.next in ("for", "exists", "every")
            claim = self._claim()
            # Of a variable from outside, it may deny only that the claim always holds.
            self.require(leading or not (claim.kind in ("all", "and", "or", "iff") or claim.free()))
            return negated(claim)
        return self._connected()

    def _for_some(self) -> Node:
        names, condition = self._noun_phrases("some")
        self.require(self.skip(",") + self.skip("then"))
        return exists(names, condition, self._list(hypothesis=False))

    def _for_all(self) -> Node:
        names, condition = self._noun_phrases(*_UNIVERSAL, "an")
        lists, start = [(both(), self.at)], self.at
        if self.skip("with", "where"):
            lists = self._lists(hypothesis=True)
        elif self.next in ("if", "for", "forall"):
            return implies(condition, self._claim(), names)
        elif self.skip(","):
            self.skip("with", "where")
            lists += self.attempt(lambda: self._lists(hypothesis=True)) or []
        claim = self._conditional([(both(condition, own), end) for own, end in lists], names, False)
        # "For all x, x² + a > 0 if and only if a > 0" may end the quantifier's reach at "if".
        inner = claim.parts[1]
        if inner.kind == "iff" or "implies" in self.tokens[start : self.at]:
            self.require(all(side.free() & set(names) for side in inner.parts))
        return claim

    def _noun_phrases(self, *determiners: str, since: int | None = None) -> tuple[list[str], Node]:
        def another() -> tuple[list[Node], Node]:
            comma, word = self.skip(","), self.skip("and")
            if word and "any" in determiners:
                self.skip("for")
            described = self.skip(*determiners) or self.next in ADJECTIVES
            self.require(word or (comma and described))
            found = self.noun_phrase(since=since)
            self.require(self.next not in ("is", "are", "divides"))
            return found

        self.skip(*determiners)
        phrases = [self.noun_phrase("any" not in determiners, since)]
        while phrase := self.attempt(another):
            phrases.append(phrase)
        return [name for own, _ in phrases for name in names_of(own)], both(*(own for _, own in phrases))

    def _conditional(self, lists: list[tuple[Node, int]], names: list[str], new_sentence: bool) -> Node:
        """Commas part hypotheses from each other and from the claim. As many as can be are hypotheses."""

        def rest() -> Node:
            marks = (",", ":", ".", ";") if new_sentence else (",", ":")
            self.require(self.skip(*marks) or self.next in ("then", *_NEEDING_NO_COMMA))
            return self._claim()

        for condition, self.at in reversed(lists):
            if claim := self.attempt(rest):
                return implies(condition, claim, names)
        return self.fail()

    def _lists(self, hypothesis: bool) -> list[tuple[Node, int]]:
        """Each way in which a run of clauses can end, shortest first, with the place where it ends."""
        start, earlier, word, closed = self.at, list[Node](), "", True
        items, lists = [self._clause(hypothesis)], []
        while True:
            if hypothesis and (wrapped := self.attempt(lambda: self._within_a_list(items, word, start))):  # noqa: B023
                items = wrapped
            if closed or (hypothesis and not word):
                lists.append((both(*earlier, joined(word or "and", items)), self.at))
            comma, join = self.skip(","), self.skip("and", "or", *(["with"] if hypothesis else []))
            if hypothesis and join == "and":
                self.skip("let")
            mixed = {word, join} == {"and", "or"}
            if mixed or not (comma or join) or not (item := self.attempt(lambda: self._clause(hypothesis))):
                return lists
            if join == "with":
                earlier, items, word = [*earlier, joined(word or "and", items)], [], ""
            elif join:
                word = join
            items, closed = [*items, item], bool(join) or (word == "and" and hypothesis)

    def _list(self, hypothesis: bool) -> Node:
        claim, self.at = self._lists(hypothesis)[-1]
        return claim

    def _within_a_list(self, items: list[Node], word: str, start: int) -> list[Node]:
        """A quantifier after some clauses of a list takes in those that use its variables."""
        self.take("for")
        self.require(self.next != "any")  # in a hypothesis it may mean "some"
        quantified, names = self._trailing(start)
        places = [place for place, item in enumerate(items) if item.free() & set(names)]
        self.require(places and all(self.is_new(name, start) for name in names))
        return [*items[: places[0]], quantified(joined(word or "and", items[places[0] :]))]

    def _trailing(self, start: int) -> tuple[Callable[[Node], Node], list[str]]:
        before = self.tokens[start : self.at]
        word = "every" if before[-1] == "forall" else self.skip(*_UNIVERSAL, "some")
        self.require(self.next != "an")
        names, condition = self._noun_phrases(*(["some"] if word == "some" else _UNIVERSAL), since=start)
        if self.skip("with"):
            condition = both(condition, self._list(hypothesis=True))

        def quantified(claim: Node) -> Node:
            if word == "some":
                self.require(claim.kind not in ("all", "iff"))
                return exists(names, condition, claim)
            # "Not … for all" and "there is … for all" each have two readings.
            self.require(not {"exists", "some"} & set(before) and ("not" not in before or word != "every"))
            self.require(word or not _may_be_solved_for(set(names), claim))
            return implies(condition, claim, names)

        return quantified, names

    def _connected(self) -> Node:
        start = self.at
        claim, used = self._list(hypothesis=False), set[str]()
        plain = claim.kind != "and" or "," not in self.tokens[start : self.at]
        while True:
            end, _ = self.at, self.skip(",", ".")
            if self.next == "(" and "(" not in used:  # (n ≥ 1)
                used.add(self.take())
                claim = implies(self.relation()[0], claim)
                self.require(self.take(")") and self.next in (".", ""))
                continue
            word = self.skip("iff", "implies", "if", "when", "unless", "where", "for", "forall", "equality")
            group = {"implies": "iff", "when": "if", "unless": "if", "forall": "for"}.get(word, word)
            if not word or group in used or (self.tokens[end] == "." and word != "equality"):
                self.at = end
                return claim
            self.require(group != "iff" or (plain and "if" not in used))
            used.add(group)
            claim = self._extended(claim, word, start)

    def _extended(self, claim: Node, word: str, start: int) -> Node:
        if word in ("for", "forall"):
            return self._trailing(start)[0](claim)
        if word == "equality":
            if claim.kind == "all":
                return claim._replace(parts=(claim.parts[0], self._extended(claim.parts[1], word, start)))
            self.require(claim.kind == "≤")
            self.skip("holds")
            return both(
                claim,
                self._extended(node("=", *claim.parts), self.take("iff", "implies", "if", "when"), start),
            )
        other = self._list(hypothesis=True)
        if word == "iff":
            return node("iff", claim, other)
        if word == "implies":
            return implies(claim, other)
        if word == "where":  # in "n = 2k, where k is an integer" it means "for some"
            defined = [
                own for own in other.conjuncts() if own.kind == "=" and own.parts[0].kind == "variable"
            ]
            names = other.free() - both(*defined).free()
            self.require(not names or claim.free() - set("πe") <= other.free())
            self.require(not _may_be_solved_for(names, claim))
        return implies(negated(other) if word == "unless" else other, claim)

    def _clause(self, hypothesis: bool) -> Node:
        if self.skip("exists"):
            return self.deeper(self._there_is)
        if not hypothesis and self.next in ("for", "forall"):
            return self._claim()
        self.skip("either")
        return (
            (hypothesis and self.attempt(self._declaration))
            or self.attempt(self._in_signs)
            or self.attempt(self._solvable)
            or (hypothesis and self.attempt(self._introduction))
            or self._in_words(hypothesis)
        )

    def _declaration(self) -> Node:
        """(Let) m > 1 and n be odd integers."""
        start, bounds, terms = self.at, list[Node](), list[Node]()
        while not terms or self.skip(",") + self.skip("and"):
            found = self.attempt(self.relation)
            bounds += [found[0]] if found else []
            terms += [x for x in (found[1] if found else self.names()) if self.is_new(x.value, start)]
            self.require(0 < len(terms) <= MAX_LISTED)
        self.require(bounds and self.next in ("are", "be") and self.ahead() != "an")
        return both(self.verb_phrase(list(dict.fromkeys(terms))), *bounds)

    def _in_signs(self) -> Node:
        self.skip("formula", "both")
        start, (claim, alone) = self.at, self.relation()
        if self.next in ("is", "are", "be"):  # Let n ≥ 2 be an integer
            terms = [x for x in alone if self.is_new(str(x.value), start)]
            self.require(terms)
            return both(self.verb_phrase(terms), claim)
        self.require(self.next != "has")
        self.skip("holds")
        return claim

    def _introduction(self) -> Node:
        """Given positive integers a and b; if real x and y satisfy."""
        self.skip("an", "any")
        self.require(self.next in ADJECTIVES or len(self.next) > 2)
        condition = self.noun_phrase()[1]
        self.require(self.next in (",", ".", "with", "and", "then"))
        return condition

    def _in_words(self, hypothesis: bool) -> Node:
        start, binders = self.at, list[Binder]()
        if self.skip("likewise"):
            return self._so_is()
        one_of = self.skip("oneof")
        terms = self.subject(binders)
        if len(terms) == 1 and not binders and self.skip("or"):  # n or n + 1 is even
            terms, one_of = [*terms, self.term()], "or"
            self.require(self.ahead() not in ("not", "never"))  # which may mean that neither is
        if one_of:
            verb, claims = self.at, []
            for x in terms:
                self.at = verb
                claims.append(self.verb_phrase([x]))
            self.require(not binders)
            return joined("or", claims)
        if self.skip("satisfies"):
            claim = self._list(hypothesis=False)
        else:
            verb = self.at
            if binders and len(terms) == 1 and self.next == "are":  # all primes above 2 are odd
                self.tokens[verb] = "is"
            claim = self.verb_phrase(terms)
            self.require(not binders or "not" not in self.tokens[verb : verb + 2] or binders[0][0] != "every")
            self.require(not binders or hypothesis or self.tokens[verb] == "is" or binders[0][0] != "an")
        self.require(len(binders) < 2 or not {"no", "some"} & {own[0] for own in binders})
        for determiner, variables, condition in reversed(binders):
            claim = self._bound(claim, determiner, names_of(variables), condition, hypothesis, start)
        return claim

    def _so_is(self) -> Node:
        """(If n² is even, then so is) n. The words before it must be one plain predicate."""
        said = [token for token in self.tokens[: self.at - 1] if token not in (",", "then")]
        self.require(said[-2:-1] in (["is"], ["are"]) and said[-1] in ADJECTIVES.keys() - {"square", "cube"})
        return both(*self.described(said[-1:], self.alternatives("and")))

    def _bound(
        self, claim: Node, determiner: str, names: list[str], condition: Node, hypothesis: bool, start: int
    ) -> Node:
        if determiner in ("no", "some"):
            return (
                exists(names, condition, claim)
                if determiner == "some"
                else implies(condition, negated(claim), names)
            )
        if determiner != "an":
            self.require(determiner == "every" or not hypothesis)
            return implies(condition, claim, names)
        if hypothesis:
            return both(condition, claim)
        self.require(start == 0)  # further on, "a prime divides n" means some prime
        self._generic = both(self._generic, condition)
        return claim

    def _there_is(self) -> Node:
        denied, start = self.skip("no"), self.at
        if claim := self.attempt(self._solution_of):
            return negated(claim) if denied else claim
        names, condition = self._noun_phrases("an", "some")
        # In "integers q and r ≥ 0" the bound may be on r alone.
        self.require(
            all(
                self.tokens[at + 2] not in ORDERS or self.tokens[at - 2] in ORDERS
                for at in range(start, self.at)
                if self.tokens[at] == "and"
            )
        )
        if self.next == "," and self.ahead() == "with":
            self.take()
        if self.skip("with", ":"):
            while self.skip("then", ","):
                pass
            body = self._claim() if self.next in ("for", "forall", "if") else self._list(hypothesis=False)
            self.require(not denied or all(own.free() & set(names) for own in body.conjuncts()))
            condition = both(condition, body)
        return negated(exists(names, condition)) if denied else exists(names, condition)

    def _solution_of(self) -> Node:
        """(There is) an integer solution to x² = 2."""
        self.skip("an")
        words = self.adjectives()
        self.require(self.take("solution") and self.take("to", "of"))
        self.skip("formula")
        return self._solved(self.at, self.relation()[0], words, single=False)

    def _solvable(self) -> Node:
        self.skip("formula", "quantity")
        start, found = self.at, self.attempt(self.relation)
        equation = found[0] if found else node("=", self.term(), ZERO)
        self.take("has")
        determiner, words = self.skip("no", "an", "some"), self.adjectives()
        self.require(
            determiner if self.take("solution", "root") == "root" else found
        )  # "real roots" may be all
        claim = self._solved(start, equation, words, single=self.tokens[self.at - 1] == "root")
        return negated(claim) if determiner == "no" else claim

    def _solved(self, start: int, equation: Node, words: list[str], single: bool) -> Node:
        names = [name for name in sorted(equation.free() - set("πe")) if self.is_new(name, start)]
        unknowns = [Node("variable", value=name) for name in names]
        alike = set(names) <= set("xyzwmn") or set(names) <= set("abc")  # or some would be parameters
        self.require(len(names) == 1 or (names and alike and not single))
        conditions = []
        if self.skip("in", "over"):
            self.skip("the")
            words = words + self.adjectives()
            conditions = [] if self.tokens[self.at - 1] not in ("in", "over") else [self.member(unknowns)]
        return exists(names, *self.described(words, unknowns), *conditions, equation)


def _may_be_solved_for(names: set[str], claim: Node) -> bool:
    """Whether the claim could be giving a form to something, as n = 2k + 1 or ax ≡ 1 (mod p) does."""
    for own in claim.walk():
        if own.kind == "=" and (own.parts[0].free() ^ own.parts[1].free()) & names:
            if claim.free() - names or not {"sin", "cos", "cosh", "gcd"} & {part.kind for part in own.walk()}:
                return True
        elif own.kind == "divides" and own.parts[1].free() & names and own.free() - names:
            return True
    return False
