"""The words that are understood, and what the words for kinds of number mean."""

from collections.abc import Callable

from benchmarks.claims.evidence.tree import TWO, ZERO, Node, both, negated, node, perhaps

BY_PARITY = "by parity"  # an "odd number" is an integer, but to many writers a positive one


def _whole(x: Node, *conditions: Node) -> Node:
    return both(node("integer", x), *conditions)


def surely_if_positive(x: Node) -> Node:
    return perhaps(node("<", ZERO, x))


def _parity(x: Node, claim: Node) -> Node:
    return both(Node("integer", (x,), BY_PARITY), claim)


ADJECTIVES: dict[str, Callable[[Node], Node]] = {
    "positive": lambda x: node("<", ZERO, x),
    "negative": lambda x: node("<", x, ZERO),
    "nonnegative": lambda x: node("≤", ZERO, x),
    "nonpositive": lambda x: node("≤", x, ZERO),
    "nonzero": lambda x: negated(node("=", x, ZERO)),
    "complex": lambda x: node("complex", x),
    "real": lambda x: node("real", x),
    "rational": lambda x: node("rational", x),
    "irrational": lambda x: both(node("real", x), negated(node("rational", x))),
    "integer": _whole,
    "natural": lambda x: _whole(x, node("≤", ZERO, x), surely_if_positive(x)),
    "whole": lambda x: _whole(x, surely_if_positive(x)),
    "even": lambda x: _parity(x, node("divides", TWO, x)),
    "odd": lambda x: _parity(x, negated(node("divides", TWO, x))),
    "prime": lambda x: _whole(x, node("≤", TWO, x), node("prime", x)),
    "composite": lambda x: _whole(x, node("composite", x)),
    "square": lambda x: _whole(x, node("≤", ZERO, x), node("square", x)),
    "cube": lambda x: _whole(x, node("cube", x)),
    "number": lambda x: both(),
}
COUNTS = {"two": 2, "three": 3, "four": 4, "five": 5, "six": 6}

# The tokens that the grammar uses, each with its other spellings.
_SPELLINGS = {
    "": "always|necessarily|must|also|still|pair of|triple of",
    "doubt": "not always|not necessarily",  # which no rule takes
    "an": "a",
    "every": "all|each|an arbitrary|arbitrary",
    "some": "at least one",
    "oneof": "at least one of",
    "exists": "there exists|there exist|there is|there are|there must exist|there is always",
    "exists no": "there does not exist|there do not exist|there does not exist a|there does not exist an"
    "|there does not exist any|there is not a|there is not an|there is not any|there are not any",
    "with": "such that|satisfying|for which|so that|that satisfy|that satisfies|which satisfy|subject to"
    "|with the property that",
    "let": "suppose|suppose that|assume|assume that|given|given that|consider|fix|take|define",
    "then": "we have|we have that|one has|it holds that|it follows that|it is true that|we get"
    "|the following holds|the following inequality holds|the following identity holds",
    "untrue": "it is not true that|it is false that|it is not the case that",
    "iff": "if and only if|exactly when|precisely when|if , and only if ,|when and only when",
    "implies": "implies that|only if|only when",
    "when": "whenever|provided|provided that|as long as|assuming",
    "satisfies": "satisfy",
    "holds": "hold|is true|is valid|holds true|is satisfied",
    "formula": "the inequality|the identity|the equation|the congruence|the equality|the formula",
    "quantity": "the number|the integer|the expression|the polynomial|the quantity|the fraction|the value of"
    "|the numbers|the integers|the quadratic",
    "in integer": "in the integers|over the integers",
    "equality": "with equality|and equality|with equality holding",
    "be": "must be|denote",
    "likewise": "so is|so are|so too is",
    "and": "but",
    "that": "which",
    "is not": "cannot be",
    "is never": "can never be",
    "not divides": "does not divide|do not divide",
    "never divides": "never divide",
    "divides": "divide|evenly divides",
    "is equals": "equals",
    "is not equals": "does not equal",
    "is never equals": "never equals",
    "has": "have",
    "has no": "does not have a|does not have an|does not have any",
    "equals": "equal to",
    "above": "greater than|larger than|bigger than|more than|strictly greater than|strictly larger than",
    "is above": "exceeds",
    "below": "less than|smaller than|strictly less than|strictly smaller than",
    "atleast": "at least|greater than or equal to|no less than|no smaller than",
    "atmost": "at most|less than or equal to|no more than|no greater than|no larger than|not exceeding|up to",
    "is atmost": "does not exceed|never exceeds",
    "differs": "different from|distinct from|other than",
    "multiple": "divisible by|a multiple of|an integer multiple of|multiples of|evenly divisible by",
    "divisor": "divisor of|factor of|divisors of|factors of",
    "form": "of the form",
    "congruent": "congruent to",
    "mod": "modulo",
    "coprime": "relatively prime|co-prime",
    "distinct": "different|unequal",
    "is remainder": "leaves remainder|leaves a remainder of|leaves the remainder|has remainder"
    "|gives remainder|has a remainder of",
    "is not remainder": "does not leave remainder|does not leave a remainder of",
    "dividedby": "when divided by|on division by|upon division by",
    "inside": "strictly between",
    "is in": "lies in|belongs to",
    "is between": "lies between",
    "is inside": "lies strictly between",
    "in": "in the interval|in the open interval|in the closed interval|in the set",
    "positive": "strictly positive",
    "nonnegative": "non-negative",
    "nonpositive": "non-positive",
    "nonzero": "non-zero",
    "0": "zero",
    "number": "numbers|value of|values of",
    "real number": "reals",
    "rational number": "rationals",
    "integer": "integers",
    "prime number": "primes",
    "square": "perfect square|squares|perfect squares",
    "cube": "perfect cube|cubes|perfect cubes",
    "solution": "solutions",
    "root": "roots|zeros",
    "sqrt": "square root",
    "abs": "absolute value",
    "gcd": "greatest common divisor",
    "lcm": "least common multiple",
}
_PLAIN = (
    "for any no if where are not never or either both the of to it its whose sum product"
    " reciprocal consecutive pairwise between irreducible reducible over from neither nor unless satisfies"
    " an every some with holds be and that divides has above below when implies"
)
PHRASES = {
    tuple(phrase.split()): tokens.split() for tokens, line in _SPELLINGS.items() for phrase in line.split("|")
}
LONGEST_PHRASE = max(map(len, PHRASES))
VOCABULARY = frozenset(
    [part for phrase in PHRASES for word in phrase for part in word.split("-")]
    + f"{_PLAIN} iff mod gcd lcm let then equality coprime solution root".split()
    + [*ADJECTIVES, *COUNTS]
)
