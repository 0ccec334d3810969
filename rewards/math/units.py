"""Units of measure: reading the words after a value, so that `2 km` can equal `2000 m`."""

import re
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

from rewards.math.tree import UndecidedError

# For each dimension, sizes and their names in the singular.
_SIZES = {
    "length": "1e-9 nm nanometer; 1/1000 mm millimeter; 1/100 cm centimeter; 1/10 dm decimeter; 1 m meter; "
    "1000 km kilometer; 0.0254 in inch inche; 0.3048 ft foot feet; 0.9144 yd yard; 1609.344 mi mile",
    "mass": "1/1000 mg milligram; 1 g gram; 1000 kg kilogram; 1e6 tonne; 453.59237 lb pound; "
    "28.349523125 oz ounce",
    "time": "1/1000 ms millisecond; 1 s sec second; 60 min minute; 3600 h hr hour; 86400 day; 604800 week",
    "calendar": "1 month; 12 yr year; 120 decade; 1200 century centurie",
    "money": r"1/100 cent; 1 \$ dollar usd",
    "euros": "1 € euro",
    "rupees": "1 ₹ rupee",
    "force": "1 N newton; 1000 kn kilonewton",
    "energy": "1 J joule; 1000 kj kilojoule",
    "power": "1 W watt; 1000 kw kilowatt",
    "voltage": "1 V volt",
    "angle": "1 rad radian",
}
_KNOWN = {
    name: (Fraction(size), {dimension: 1})
    for dimension, line in _SIZES.items()
    for size, *names in map(str.split, line.split(";"))
    for name in names
}
_KNOWN |= dict.fromkeys(["l", "L", "liter"], (Fraction(1, 1000), {"length": 3}))
_KNOWN |= dict.fromkeys(["ml", "milliliter", "cc"], (Fraction(1, 10**6), {"length": 3}))
_KNOWN |= dict.fromkeys(["ha", "hectare"], (Fraction(10_000), {"length": 2}))
_KNOWN |= dict.fromkeys(["kmph", "kph"], (Fraction(1000, 3600), {"length": 1, "time": -1}))
_KNOWN["mph"] = Fraction("1609.344") / 3600, {"length": 1, "time": -1}

_MULTIPLIERS = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "lakh": 10**5,
    "million": 10**6,
    "crore": 10**7,
    "billion": 10**9,
    "trillion": 10**12,
    "quadrillion": 10**15,
    "mn": 10**6,
    "bn": 10**9,
}
_POWER_BEFORE = {"square": 2, "sq": 2, "cubic": 3, "cu": 3}
_POWER_AFTER = {"squared": 2, "cubed": 3} | {f"^{power}": power for power in range(-4, 5)}
# Words that change a value or withdraw it, and so are no unit.
_NO_UNIT = re.compile(
    r"not?|never|wrong|incorrect|false|impossible|maybe|perhaps|unless|except|than|least|most|plus|minus|"
    r"factorial|root|twice|doubled|tripled|tens|permille|hal(f|ved?)|third|quarter|"
    r"(four|fif|six|seven|eigh|nin|ten|hundred|thousand|million)th|"
    r".*[不百千万亿].*|below|"
    r"negative|onward|upward|etc|multiple|mod(ulo)?"
)


class Unit(NamedTuple):
    """A unit's `size` in base units, and the power of each of its `dimensions`.

    `multiplier` is for words such as million. `things` are the words that name no known measure, such as
    apples.
    """

    multiplier: int
    size: Fraction
    dimensions: frozenset[tuple[str, int]]
    things: frozenset[str]

    def measures_the_same(self, other: "Unit") -> bool:
        """Return whether both have the same dimensions, and one's `things` include the other's."""
        related = self.things <= other.things or other.things <= self.things
        return related and self.dimensions == other.dimensions

    def is_bare(self) -> bool:
        """Return whether there is no unit but for a multiplier, as in `3 million`."""
        return not self.dimensions and not self.things


def read_unit(text: str) -> Unit:
    """Parse the words after a value. Raise `UndecidedError` if they cannot be a unit, as `at most` cannot."""
    multiplier, sign, power = 1, 1, 1
    factors: list[tuple[str, int]] = []
    for word in text.split():
        name = re.sub(r"(?<=\w\w)s$", "", word).replace("metre", "meter").replace("litre", "liter")
        if _NO_UNIT.fullmatch(name) or _NO_UNIT.fullmatch(word) or (word in _POWER_AFTER and not factors):
            raise UndecidedError(f"{word} is not a unit")
        if name in _MULTIPLIERS:
            multiplier *= _MULTIPLIERS[name]
        elif word in ("/", "per"):
            sign = -1
        elif word in _POWER_BEFORE:
            power = _POWER_BEFORE[word]
        elif word in _POWER_AFTER:
            factors[-1] = factors[-1][0], factors[-1][1] * _POWER_AFTER[word]
        elif word not in ("*", "-"):
            factors.append((name, sign * power))
            power = 1
    if any(abs(power) > 16 for _, power in factors):
        raise UndecidedError("not a unit")
    size, dimensions = Fraction(1), Counter[str]()
    for name, power in factors:
        unit_size, measured = _KNOWN.get(name, (Fraction(1), {}))
        size *= unit_size**power
        dimensions.update({dimension: count * power for dimension, count in measured.items()})
    things = frozenset(name for name, _ in factors if name not in _KNOWN and name != "unit")
    return Unit(multiplier, size, frozenset(dimensions.items()), things)
