"""Deciding a generated claim from its text alone. Nothing here comes from the generators.

A claim about every positive integer is tried on each up to a bound, past which nothing new can happen.
For congruences that is one period. Otherwise SymPy expands the difference of the sides, and the bound is
where its leading term outweighs all the others for good.
"""

import math
import operator
import re
from fractions import Fraction
from functools import cache

import sympy

RING, N, K, POWER = sympy.ring("n, k, power", sympy.QQ)  # `power` stands for b^n
RELATIONS = {"<": operator.lt, r"\le": operator.le, ">": operator.gt, r"\ge": operator.ge, "=": operator.eq}

CONDITION = r"(\$[^$]+\$(?: is divisible by \$\d+\$)?)"
EVERY = r"(?:For (?:every|all) positive integers? \$n\$|Whenever \$n\$ is a positive integer)"
SOME = r"There (?:is|exists) a positive integer \$n\$ (?:such that|for which)"
RANGE = r"integer \${}\$ from \$1\$ to \$(\d+)\$"
N_RANGE, M_RANGE = RANGE.format("n"), RANGE.format("m")
# Each sentence, whether it speaks of every n or of some, and what must hold of its conditions there.
SENTENCES = [
    (rf"{EVERY}, {CONDITION}\.", all, bool),
    (rf"{EVERY}, if {CONDITION}, then {CONDITION}\.", all, operator.le),
    (rf"If \$n\$ is a positive integer and {CONDITION}, then {CONDITION}\.", all, operator.le),
    (
        rf"{EVERY} (?:for which|such that) {CONDITION}, (?:we have|it holds) that {CONDITION}\.",
        all,
        operator.le,
    ),
    (rf"{EVERY}, {CONDITION} if and only if {CONDITION}\.", all, operator.eq),
    (rf"{SOME} {CONDITION}\.", any, bool),
    (rf"{SOME} {CONDITION} and {CONDITION}\.", any, operator.and_),
]
NESTED = [
    (rf"For (?:every|each) {N_RANGE}, there (?:is|exists) an {M_RANGE} such that {CONDITION}\.", all, any),
    (rf"There (?:is|exists) an {N_RANGE} such that, for (?:every|each) {M_RANGE}, {CONDITION}\.", any, all),
]


def decide(text):
    """Whether the claim is true, and the least counterexample of a false one about every n."""
    if match := re.fullmatch(rf"(?:We have|It holds that) {CONDITION}\.", text):
        return Condition(match[1]).holds(None), None
    for pattern, outer, inner in NESTED:
        if match := re.fullmatch(pattern, text):
            ns, ms, condition = range(1, int(match[1]) + 1), range(1, int(match[2]) + 1), Condition(match[3])
            return outer(inner(condition.holds(n, m) for m in ms) for n in ns), None
    [(match, quantifier, combine)] = [
        (match, *rest) for pattern, *rest in SENTENCES if (match := re.fullmatch(pattern, text))
    ]
    conditions = [Condition(text) for text in match.groups()]
    last = max(condition.start() for condition in conditions) + math.lcm(
        *(condition.period() for condition in conditions)
    )
    for n in range(1, last + 1):
        holds = combine(*(condition.holds(n) for condition in conditions))
        if holds == (quantifier is any):
            return holds, None if holds else n
    return quantifier is all, None


class Condition:
    """From `start()` on, whether it holds repeats with `period()`."""

    def __init__(self, text):
        self.modulus, self.relation = None, "="
        if match := re.fullmatch(r"\$(.+)\$ is divisible by \$(\d+)\$", text):
            left, right, self.modulus = match[1], "0", int(match[2])
        elif match := re.fullmatch(r"\$(.+) \\equiv (.+) \\pmod\{(\d+)\}\$", text):
            left, right, self.modulus = match[1], match[2], int(match[3])
        else:
            left, self.relation, right = re.fullmatch(r"\$(.+) ([<>=]|\\le|\\ge) (.+)\$", text).groups()
        self.source = f"({python(left)}) - ({python(right)})"
        self.code = compile(f"lambda n, m: {self.source}", text, "eval")
        self.difference = eval(
            self.code,
            {
                "power": lambda base, exponent: pow(base, exponent, self.modulus),
                "total": lambda last, summand: sum(map(summand, range(1, last + 1))),
                "over": Fraction,
            },
        )

    def holds(self, n, m=None):
        difference = self.difference(n, m)
        return RELATIONS[self.relation](difference % self.modulus if self.modulus else difference, 0)

    def period(self):
        if not self.modulus:
            return 1
        assert not re.search("total|over|abs", self.source)
        return math.lcm(self.modulus, totient(self.modulus) if "power" in self.source else 1)

    def start(self):
        if self.modulus:
            return self.modulus.bit_length()  # by then b^n holds all of the modulus that it ever will
        bases, kinks = set(), [1]

        def power(base, exponent):
            bases.add(base)
            return POWER * base ** int((exponent - (K if exponent == K else N)).LC)

        def size(inner):
            assert inner.degree(N) == 1
            kinks.append(math.ceil(abs(inner.coeff(1) / inner.LC)))
            return inner if inner.LC > 0 else -inner

        def total(last, summand):
            assert last == N
            result = RING(0)
            for (of_n, of_k, of_power), factor in summand(K).terms():
                assert (of_n, of_k * of_power) == (0, 0)
                result += factor * (geometric(*bases) ** of_power if of_power else sum_of_powers(of_k))
            return result

        names = {"power": power, "abs": size, "total": total, "over": operator.truediv}
        terms = {(e, d): abs(c) for (d, _, e), c in RING(eval(self.code, names)(N, None)).terms()}
        if not terms:
            return max(kinks)
        (exponential, degree), leading = max(terms.items())
        rest = [(d, c) for (e, d), c in terms.items() if (e, d) != (exponential, degree)]
        assert not exponential or (exponential, degree, len(bases)) == (1, 0, 1)
        base = bases.pop() if exponential else 1
        # From twice a degree on, b^n grows by more at each step than that power of n does.
        n = max(kinks + [2 * d for d, _ in rest if exponential])
        while leading * base**n * n**degree <= sum(c * n**d for d, c in rest):
            n += n // 4 + 1
        return n


def python(latex):
    source = re.sub(r"\\frac\{(.+)\}\{(\d+)\}", r"OVER(\1, \2)", latex)
    source = re.sub(r"^\\sum_\{k=1\}\^\{(\w+)\} (.+)", r"TOTAL(\1, LAMBDA k: \2)", source)
    source = re.sub(r"(\d+)\^\{([nk][^}]*)\}", r"POWER(\1, \2)", source)
    source = re.sub(r"\^\{(\d+)\}", r"**\1", source).replace(r" \cdot ", "*")
    source = re.sub(r"\|([^|]+)\|", r"ABS(\1)", source)
    return re.sub(r"(?<=[\dnmk)])(?=[nmk(A])", "*", source).lower()


def geometric(base):
    return (POWER - 1) * base / (base - 1)


@cache
def sum_of_powers(degree):
    n, k = sympy.symbols("n k")
    return RING(sympy.expand(sympy.summation(k**degree, (k, 1, n))))


@cache
def totient(modulus):
    return int(sympy.reduced_totient(modulus))
