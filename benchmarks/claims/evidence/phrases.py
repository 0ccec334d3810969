"""The third layer of the reader: noun phrases and predicates, such as "distinct odd primes p and q"."""

from collections.abc import Callable
from itertools import combinations

from benchmarks.claims.evidence.relations import MAX_LISTED, RelationReader
from benchmarks.claims.evidence.tokens import is_letter, is_word
from benchmarks.claims.evidence.tree import (
    ONE,
    TWO,
    ZERO,
    Node,
    both,
    exists,
    joined,
    negated,
    node,
    number,
    perhaps,
    related,
    variable,
)
from benchmarks.claims.evidence.words import ADJECTIVES, COUNTS, surely_if_positive

_COMPARING = {"above": ">", "below": "<", "atleast": "≥", "atmost": "≤", "differs": "≠", "equals": "="}
_MUTUAL = ("distinct", "coprime", "pairwise")
_OF_ONE: dict[str, Callable[[Node], Node]] = {
    "square": lambda x: node("^", x, TWO),
    "cube": lambda x: node("^", x, number(3)),
    "sqrt": lambda x: node("root", x, TWO),
    "abs": lambda x: node("abs", x),
    "reciprocal": lambda x: node("/", ONE, x),
}
_OF_SEVERAL = {"sum": "+", "product": "*", "gcd": "gcd", "lcm": "lcm"}
# The determiner, the variables that it introduces, and what is said of them.
Binder = tuple[str, list[Node], Node]


def names_of(variables: list[Node]) -> list[str]:
    return [str(own.value) for own in variables]


class PhraseReader(RelationReader):
    def __init__(self, tokens: list[str]) -> None:
        super().__init__(tokens)
        self._unnamed: dict[tuple[int, int], Node] = {}
        self._it: list[Node] = []

    def is_new(self, name: str, before: int) -> bool:
        spelt = [name] if len(name) == 1 else [name[0], "_", name[2:]]
        earlier = [token for token in self.tokens[:before] if token not in "{}"]
        return all(earlier[place : place + len(spelt)] != spelt for place in range(len(earlier)))

    def _fresh(self, count: int) -> list[Node]:
        """Letters for numbers that the text does not name."""
        for place in range(count):
            taken = {*self.tokens, *names_of(list(self._unnamed.values()))}
            spare = [letter for letter in "nmkabcdjlqrstuvwxyz" if letter not in taken]
            self.require(spare)
            self._unnamed.setdefault((self.at, place), variable(spare[0]))
        return [self._unnamed[self.at, place] for place in range(count)]

    def adjectives(self) -> list[str]:
        words = []
        while self.next in ADJECTIVES or self.next in _MUTUAL:
            words.append(self.take())
        return words

    def described(self, words: list[str], terms: list[Node]) -> list[Node]:
        claims = [ADJECTIVES[word](x) for word in words if word in ADJECTIVES for x in terms]
        pairs = list(combinations(terms, 2))
        self.require(not set(words) & set(_MUTUAL) or pairs)
        if "distinct" in words:
            claims += [related("≠", *pair) for pair in pairs]
        if "coprime" in words:
            self.require(len(terms) == 2 or "pairwise" in words)
            claims += [node("=", node("gcd", *pair), ONE) for pair in pairs]
        return claims

    def noun_phrase(self, unnamed: bool = False, since: int | None = None) -> tuple[list[Node], Node]:
        """A variable that first appears after `since` has not been declared, so this may be declaring it."""
        count = COUNTS.get(self.skip(*COUNTS))
        words, start = self.adjectives(), self.at
        since = start if since is None else since
        multiple = self.term() if self.skip("divisor") else None
        if found := None if multiple else self.attempt(self.relation):
            new = [x for x in found[1] if self.is_new(x.value, since)]
            self.at, end = start, self.at
            listed = self.attempt(self.names) or []
            self.require(new or len(found[1]) == max(len(listed), 1))
            names, claims, self.at = new if new and len(listed) < 2 else found[1], [found[0]], end
            names = [x for x in names if x in new or x in listed or not new]
            while words and (more := self.attempt(lambda: self._likewise(words, names, since))):  # noqa: B023
                names, claims = names + more[0], [*claims, more[1]]
            described = [x for x in names if x in found[1]]
        elif is_letter(self.next) and not multiple:
            described = names = self.names(alone=True)
            claims = []
        else:
            self.require(unnamed and (words or multiple))
            described = names = self._fresh(count or 1)
            claims = []
        self.require(names and count in (None, len(names)))
        claims = self.described(words, described) + claims
        if multiple:  # negative divisors count for some writers
            x = names[0]
            claims += [node("integer", x), node("divides", x, multiple), surely_if_positive(x)]
        return names, both(*claims, *self._modifiers(names))

    def _likewise(self, words: list[str], names: list[Node], since: int) -> tuple[list[Node], Node]:
        """In "integers x > 1 and y > 1", y may be an integer too."""
        self.require(self.skip(",") + self.skip("and"))
        start, (claim, alone) = self.at, self.relation()
        new = [x for x in alone if x not in names and self.is_new(x.value, since)]
        self.require(new and "∈" not in self.tokens[start : self.at] and self.next not in ("is", "are", "be"))
        return new, both(claim, perhaps(both(*self.described(words, names + new))))

    def _modifiers(self, terms: list[Node]) -> list[Node]:
        claims = []
        while claim := self.attempt(lambda: self._modifier(terms)):
            claims.append(claim)
        return claims

    def _modifier(self, terms: list[Node]) -> Node:
        if self.skip("that"):
            return self.verb_phrase(terms, listed=False)
        if self.skip("whose"):
            if len(terms) == 1:
                return self.verb_phrase([_OF_ONE[self.take(*_OF_ONE)](terms[0])], listed=False)
            return self.verb_phrase([node(_OF_SEVERAL[self.take(*_OF_SEVERAL)], *terms)], listed=False)
        if self.skip("("):
            claim = self.relation()[0]
            self.take(")")
            return claim
        if self.skip("not"):
            return self._denied(terms)
        self.require(is_word(self.next) and self.next not in ("an", "the", *COUNTS))
        return self._predicate(terms)

    def subject(self, binders: list[Binder]) -> list[Node]:
        """The terms that a clause is about. Quantified phrases among them are added to `binders`."""
        bare = "an" if self.next in ADJECTIVES or self.next in COUNTS else ""
        if "consecutive" in (self.ahead(), self.ahead(2)) and self.next != "the" and self.ahead() != "of":
            return self._several(binders)
        if determiner := self.skip("every", "any", "an", "no", "some") or bare:
            names, condition = self.noun_phrase(unnamed=True)
            if self.skip("with"):
                condition = both(condition, self.relation()[0])
            binders.append((determiner, names, condition))
            self._it = names
            return names
        if word := self.skip("it", "its"):
            self.require(len(self._it) == 1)
            return self._it if word == "it" else [_OF_ONE[self.take(*_OF_ONE)](self._it[0])]
        if not self.skip("the"):
            noun, terms = self.skip("quantity", "both"), [self.term()]
            while len(terms) < MAX_LISTED and (term := self.attempt(self._further_subject)):
                terms.append(term)
            # "The integer n" says what n is, and the noun has been lost.
            self.require(noun != "quantity" or any(term.kind != "variable" for term in terms))
            return terms
        word = self.take(*_OF_ONE, *_OF_SEVERAL)
        self.take("of")
        if word in _OF_ONE:
            return [_OF_ONE[word](x) for x in self.deeper(lambda: self.subject(binders))]
        terms = self.attempt(lambda: self._several(binders)) or self.deeper(lambda: self.subject(binders))
        if len(terms) == 1 and self.skip("and"):
            terms = terms + self.deeper(lambda: self.subject(binders))
        self.require(len(terms) > 1)
        return [node(_OF_SEVERAL[word], *terms)]

    def _further_subject(self) -> Node:
        self.require(self.skip(",") + self.skip("and"))
        return self.term()

    def _several(self, binders: list[Binder]) -> list[Node]:
        determiner = self.skip("any", "every") or "an"
        if self.ahead() != "consecutive":
            self.require(self.next in COUNTS)
            terms, condition = self.noun_phrase(unnamed=True)
            binders.append((determiner, terms, condition))
            return terms
        count, _, words = COUNTS[self.take(*COUNTS)], self.take(), self.adjectives()
        self.require({"integer", "natural", "even", "odd"} & set(words))
        self.require(not {"prime", "composite", "square", "cube", "nonzero"} & set(words))
        step, (first,) = 2 if {"even", "odd"} & set(words) else 1, self._fresh(1)
        terms = [first] + [node("+", first, number(step * place)) for place in range(1, count)]
        binders.append((determiner, [first], both(*self.described(words, terms))))
        return terms

    def verb_phrase(self, terms: list[Node], listed: bool = True) -> Node:
        verb = self.skip("is", "are", "be") or ("be" if self.next == "an" else "")  # …, and p a prime
        self.require(verb not in ("is", "are") or (verb == "are") == (len(terms) > 1) or not listed)
        denial = self.skip("not", "never", "neither")
        if self.skip("both", "every") and denial:
            return negated(self._predicate(terms))
        if not verb:
            self.take("divides")
            word, values = self._objects()
            claims = [joined(word, (node("divides", x, value) for value in values)) for x in terms]
            self.require(not denial or word == "or" or len(values) == 1)
            return both(*(map(negated, claims) if denial else claims))
        if denial and self.next not in _MUTUAL:
            claims = [self._denied(terms)]
            while denial == "neither" and self.skip("nor"):
                claims.append(self._denied(terms))
            return both(*claims)
        self.skip("either")
        claims, word = [self._predicate(terms)], self.next
        while (
            listed
            and not denial
            and word in ("and", "or")
            and (more := self.attempt(lambda: self._also(word, terms)))
        ):
            claims.append(more)
        self.require(len(claims) == 1 or word == "and" or len(terms) == 1 or "both" in self.tokens)
        claim = joined(word, claims)
        return negated(claim) if denial else claim

    def _also(self, word: str, terms: list[Node]) -> Node:
        self.take(word)
        self.skip("both")
        self.require(is_word(self.next) and self.next not in ("the", "quantity"))
        claim = self._denied(terms) if self.skip("not") else self._predicate(terms)
        self.require(not is_letter(self.next) and self.next not in ("is", "are", "divides"))
        return claim

    def _denied(self, terms: list[Node]) -> Node:
        start, claims = self.at, self._of_each(terms)
        self.require("and" not in self.tokens[start : self.at])  # not divisible by 2 and 3
        neither = both(*map(negated, claims))
        return neither if len(claims) == 1 else both(negated(both(*claims)), perhaps(neither))  # or not both

    def _of_each(self, terms: list[Node]) -> list[Node]:
        start, claims = self.at, []
        for x in terms:
            self.at = start
            claims.append(self._predicate([x]))
        return claims

    def _objects(self) -> tuple[str, list[Node]]:
        self.skip("both", "either", "oneof")
        start = self.at
        if len(values := self.alternatives("or")) > 1:
            return "or", values
        self.at = start
        return "and", self.alternatives("and")

    def _predicate(self, terms: list[Node]) -> Node:
        self.skip("an")
        if words := self.adjectives():
            self.require(not {"square", "cube"} & set(words) or self._is_about_integers())
            if words == ["coprime"] and self.skip("to"):
                other = self.term()
                return both(*(node("=", node("gcd", x, other), ONE) for x in terms))
            return both(*self.described(words, terms), *self._modifiers(terms))
        if self.next in COUNTS:
            self.require(COUNTS[self.take()] == len(terms))
            return self.deeper(lambda: self._predicate(terms))
        if self.skip("congruent"):
            return self.congruence(terms)
        if self.skip("in"):
            return self.member(terms)
        if len(terms) > 1:
            return both(*self._of_each(terms))
        return self._of_one(terms[0])

    def _is_about_integers(self) -> bool:
        """Among the reals, 2 is a square."""
        tokens = set(self.tokens)
        integers = tokens & {"integer", "natural", "prime", "odd", "even", "ℤ", "ℕ"} or not tokens & set(
            "abrtxy"
        )
        return bool(integers) and not tokens & {"real", "rational", "irrational", "complex", *"ℝℚℂ"}

    def _of_one(self, x: Node) -> Node:
        if word := self.skip("between", "inside", "from"):
            low, _, high = self.term(), self.take("to" if word == "from" else "and"), self.term()
            if word != "from":
                low, high = node("min", low, high), node("max", low, high)
            strict = both(node("<", low, x), node("<", x, high))
            loose = [node("≤", low, x), node("≤", x, high)]
            ends = {"between": [perhaps(strict)], "inside": [strict], "from": []}[word]
            return both(*loose, *ends)
        if self.skip("remainder"):
            rest, _, modulus = self.term(), self.take("dividedby", "mod"), self.term()
            return node("=", node("%", x, modulus), rest)
        if self.skip("form"):
            return self._of_the_form(x)
        if word := self.skip("irreducible", "reducible"):
            return self._irreducible(x) if word == "irreducible" else negated(self._irreducible(x))
        if (self.next, self.ahead()) == ("the", "sum") and self.ahead(3) in COUNTS:
            return self._sum_of(x)
        word = self.skip(*_COMPARING, "multiple", "divisor") or "equals"
        join, values = self._objects()
        if word == "multiple":
            return joined(join, (node("divides", value, x) for value in values))
        self.require(join == "or" or len(values) == 1 or word != "equals")
        self.require(word != "differs" or len(values) == 1 or join == "and")
        return joined(join, (related(_COMPARING.get(word, "∣"), x, value) for value in values))

    def _of_the_form(self, x: Node) -> Node:
        """4k + 1 or 4k + 3, where k is an integer, and to some writers a positive one."""
        start, forms = self.at, self.alternatives("or")
        names = sorted(both(*forms).free())
        self.require(len(names) == 1 and names[0] in "kmn" and self.is_new(names[0], start))
        self.require(self._is_about_integers())
        k = ADJECTIVES["whole"](variable(names[0]))
        return joined("or", (exists(names, k, node("=", x, form)) for form in forms))

    def _sum_of(self, x: Node) -> Node:
        self.at += 3
        parts, words = self._fresh(COUNTS[self.take()]), self.adjectives()
        self.require(words)
        summed = parts
        if "square" in words:  # of natural numbers, since 0 may not count
            self.require(words == ["square"] and self._is_about_integers())
            words, summed = ["natural"], [node("^", own, TWO) for own in parts]
        bounded = {"prime", "positive", "natural"} & set(words)
        claims = self.described(words, parts) + [node("≤", own, x) for own in parts if bounded]
        return exists(names_of(parts), *claims, node("=", node("+", *summed), x))

    def _irreducible(self, polynomial: Node) -> Node:
        if self.take("over", "in", "mod") == "mod":
            field = self.argument() if self.next == "{" else self.term()
        elif self.skip("the"):
            self.require(self.take("rational") and self.take("number"))
            field = ZERO
        elif self.take("ℚ", "Q", "ℤ", "𝔽") in "ℤ𝔽" and self.skip("_"):
            field = self.argument()
        else:
            self.require(self.tokens[self.at - 1] != "𝔽")
            field = ZERO
        unknown, whole = "x", self.tokens[self.at - 1] == "ℤ"
        if self.skip("["):
            unknown = self.name()
            self.take("]")
        return Node("irreducible", (polynomial, field, number(int(whole))), (unknown,))
