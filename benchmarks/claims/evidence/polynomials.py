"""Terms as quotients of polynomials in one variable, and their real roots. Coefficients go lowest first."""

import math
from fractions import Fraction
from itertools import pairwise, zip_longest

from benchmarks.claims.evidence import numbers as num
from benchmarks.claims.evidence.numbers import Number, UndefinedError, whole
from benchmarks.claims.evidence.terms import Calculator, Point
from benchmarks.claims.evidence.tree import Node

MAX_DEGREE = 16
Polynomial = list[Number]


class Algebra(Calculator):
    def quotient(self, term: Node, name: str, point: Point) -> tuple[Polynomial, Polynomial]:
        """Nothing is cancelled, so the denominator is zero wherever the term is undefined."""
        if term.kind == "variable" and term.value == name:
            return [0, 1], [1]
        if term.kind not in ("+", "*", "/", "^") or (term.kind == "^" and self.is_known(term, point)):
            num.need(num.is_rational(value := self.known(term, point)))
            return _trimmed([value]), [1]
        top, bottom = self.quotient(term.parts[0], name, point)
        if term.kind == "^":
            exponent = whole(self.known(term.parts[1], point), 1, MAX_DEGREE)
            others = [(top, bottom)] * (exponent - 1)
        else:
            others = [self.quotient(part, name, point) for part in term.parts[1:]]
        for a, b in others:
            if term.kind == "/":
                a, b = self._times(b, b), self._times(a, b)
            top = (
                _plus(self._times(top, b), self._times(a, bottom))
                if term.kind == "+"
                else self._times(top, a)
            )
            bottom = self._times(bottom, b)
        num.need(bottom)
        return top, bottom

    def is_known(self, term: Node, point: Point) -> bool:
        self.spend(2)
        return term.free() <= point.keys()

    def known(self, term: Node, point: Point) -> Number:
        if term.kind != "number" and not self.is_known(term, point):
            raise UndefinedError
        return self.value(term, point)

    def is_integral(self, term: Node, integers: set[str], point: Point) -> bool:
        """Whether it is a polynomial in `integers` with integer coefficients, whose residues repeat."""
        if self.is_known(term, point):
            return type(self.value(term, point)) is int
        if term.kind == "^":
            return whole(self.known(term.parts[1], point), 1) > 0 and self.is_integral(
                term.parts[0], integers, point
            )
        if term.kind in ("+", "*"):
            return all(self.is_integral(part, integers, point) for part in term.parts)
        return term.kind == "variable" and term.value in integers

    def _times(self, p: Polynomial, q: Polynomial) -> Polynomial:
        if q == [1]:
            return p
        self.spend(1 + len(p) * len(q))
        product: Polynomial = [0] * (len(p) + len(q) - 1)
        for i, a in enumerate(p):
            for j, b in enumerate(q):
                product[i + j] += a * b
        if len(product) > MAX_DEGREE + 1 or any(num.bits(a) > 500 for a in product):
            raise UndefinedError
        return _trimmed(product)

    def roots(self, p: Polynomial) -> list[Number]:
        """Every real root, if p is not zero. Only irrational roots of degree 3 or more are inexact."""
        if len(p) < 3:
            return [_plain(Fraction(-p[0], p[1]))] if len(p) == 2 else []
        if p[0] == 0:
            return [0, *(x for x in self.roots(p[1:]) if x != 0)]
        self.spend(40)
        if len(p) > 3:
            return self._isolated(p)
        middle, square = Fraction(-p[1], 2 * p[2]), Fraction(p[1] ** 2 - 4 * p[0] * p[2], 4 * p[2] ** 2)
        offsets = [] if square < 0 else [num.root(square, 2) * side for side in (1, -1)[: 1 + (square > 0)]]
        return [_plain(middle + offset) for offset in offsets]

    def _isolated(self, p: Polynomial) -> list[Number]:
        """By Sturm's theorem, with bisection on a grid so fine that it tells the rational roots too."""
        chain = [p, [a * i for i, a in enumerate(p)][1:]]
        while rest := self._divided(chain[-2], chain[-1])[1]:
            chain.append([-a for a in rest])
        if len(chain[-1]) > 1:
            return self.roots(self._divided(p, chain[-1])[0])
        chain = [_primitive(own) for own in chain]
        grid, reach = abs(chain[0][-1]) << 48, 2 + max(map(abs, chain[0])) // abs(chain[0][-1])

        def sign(own: Polynomial, x: int) -> int:
            self.spend(len(own) * (1 + num.bits(own[0]) // 256) // 2 + 1)
            total, scale = 0, 1
            for a in reversed(own):
                total, scale = total * x + a * scale, scale * grid
            return (total > 0) - (total < 0)

        def changes(x: int) -> int:
            return sum(a != b for a, b in pairwise(filter(None, (sign(own, x) for own in chain))))

        roots, spans = [], [(-reach * grid, reach * grid)]
        while spans:
            low, high = spans.pop()
            if (count := changes(low) - changes(high)) > 1:
                num.need(high - low > 1)
                spans += [(low, (low + high) // 2), ((low + high) // 2, high)]
            elif count:
                while (above := sign(chain[0], high)) and high - low > 1:
                    middle = (low + high) // 2
                    low, high = (low, middle) if sign(chain[0], middle) != -above else (middle, high)
                roots.append(num.Interval(low / grid, high / grid) if above else _plain(Fraction(high, grid)))
        return roots

    def _divided(self, p: Polynomial, q: Polynomial) -> tuple[Polynomial, Polynomial]:
        quotient, rest = list[Number]([0]) * max(len(p) - len(q) + 1, 0), p
        while len(rest) >= len(q):
            self.spend(len(rest) * (6 + num.bits(rest[-1]) // 64))
            shift, factor = len(rest) - len(q), Fraction(rest[-1], q[-1])
            quotient[shift] = factor
            rest = _plus(rest, [0] * shift + [-factor * a for a in q])
        return quotient, rest

    def proper_factor(self, claim: Node, point: Point) -> str:
        """Empty if the polynomial of this `irreducible` claim is so."""
        (name,), (term, field, over_integers) = claim.binds(), claim.parts
        top, bottom = self.quotient(term, name, point)
        top, rest = self._divided(top, bottom)
        prime = (
            whole(self.value(field, point), 0, 1_000) if field.value != 0 or field.kind != "number" else None
        )
        if prime is not None:
            top = _trimmed([whole(a) % prime for a in top]) if is_prime(prime) else []
        # 2x + 2 is reducible in Z[x] to some writers, and constants are neither.
        if rest or len(top) < 2 or (over_integers.value and math.gcd(*map(whole, top)) > 1):
            raise UndefinedError
        top = top if prime else _primitive(top)
        whole(max(map(abs, top)), most=10**9)
        self.spend(300 * len(top))
        import sympy

        options = {"modulus": prime} if prime else {}
        factors = sympy.Poly(top[::-1], sympy.Symbol(name), **options).factor_list()[1]
        return str(factors[0][0].as_expr()).replace("**", "^") if sum(n for _, n in factors) > 1 else ""


def is_prime(n: int) -> bool:
    """Miller and Rabin's test, which these bases make exact below 3.3 × 10²⁴."""
    bases = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41)
    if n < 2 or any(n % base == 0 for base in bases):
        return n in bases
    if n < 43**2:
        return True
    twos = ((whole(n, most=2**600) - 1) & (1 - n)).bit_length() - 1
    for base in bases:
        x = pow(base, (n - 1) >> twos, n)
        if x != 1 and x != n - 1 and all((x := x * x % n) != n - 1 for _ in range(twos - 1)):
            return False
    return whole(n, most=33 * 10**23) > 0


def _plain(x: Number) -> Number:
    return x.numerator if type(x) is Fraction and x.denominator == 1 else x


def _trimmed(p: Polynomial) -> Polynomial:
    while p and p[-1] == 0:
        p.pop()
    return p


def _plus(p: Polynomial, q: Polynomial) -> Polynomial:
    return _trimmed([a + b for a, b in zip_longest(p, q, fillvalue=0)])


def _primitive(p: Polynomial) -> Polynomial:
    scale = Fraction(math.lcm(*(a.denominator for a in p)), math.gcd(*(a.numerator for a in p)))
    return [int(a * scale) for a in p]
