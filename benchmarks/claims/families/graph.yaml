# What `data make claims` covers. To change it, give a copy to --graph. Values take weights too, as in
# `difficulty: {easy: 3, medium: 1, hard: 1}`.
attributes:
  family: [inequalities, divisibility, identities, sums]
  form: [implication, equivalence, universal, existence, equation, inequality]
  corruption:
    - flipped-inequality
    - changed-constant
    - changed-exponent
    - weakened-hypothesis
    - strengthened-conclusion
    - swapped-quantifiers
    - converse
  subtlety: [blatant, moderate, subtle]
  difficulty: [easy, medium, hard]

factors:
  # An inequality is no equation, and neither an identity nor a congruence is an inequality.
  - {when: {family: inequalities, form: equation}, weight: 0}
  - {when: {family: [divisibility, identities], form: inequality}, weight: 0}
  - {when: {family: [divisibility, identities], corruption: flipped-inequality}, weight: 0}
  - {when: {form: equation, corruption: flipped-inequality}, weight: 0}
  # Only an implication has a converse that says something else.
  - {when: {form: [equivalence, universal, existence, equation, inequality], corruption: converse}, weight: 0}
  # A statement with two quantifiers takes its form from the first.
  - {when: {form: [implication, equivalence, equation, inequality], corruption: swapped-quantifiers}, weight: 0}
  # These assume nothing.
  - {when: {form: [equivalence, existence, equation, inequality], corruption: weakened-hypothesis}, weight: 0}
  # Neither side of an equivalence is its conclusion, and nothing is stronger than equality.
  - {when: {form: equivalence, corruption: strengthened-conclusion}, weight: 0}
  - {when: {family: identities, form: [universal, equation], corruption: strengthened-conclusion}, weight: 0}
  - {when: {family: sums, form: equation, corruption: strengthened-conclusion}, weight: 0}
