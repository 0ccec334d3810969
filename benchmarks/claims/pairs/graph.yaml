# The factor graph of `retainrl pairs`. Edit a copy, and give it as --graph.
# A combination's weight is the product of its values' weights and of every factor that matches it.
# Weight 0, or a value that is left out, rules it out.

attributes:
  field: [algebra, linear algebra, number theory, analysis, topology, geometry, combinatorics, probability, other]
  form: [implication, equivalence, universal, existence, equation, inequality]
  corruption:
    flipped-inequality: 1
    changed-constant: 1
    changed-exponent: 1
    changed-formula: 1
    weakened-hypothesis: 2
    strengthened-conclusion: 2
    opposite-conclusion: 0.5
    swapped-quantifiers: 1
    converse: 1
  subtlety: {blatant: 0.5, moderate: 1, subtle: 1}

factors:
  # The converse of an equivalence says the same.
  - {when: {corruption: converse, form: equivalence}, weight: 0}
  - {when: {corruption: converse, subtlety: [blatant, subtle]}, weight: 0}
  - {when: {corruption: opposite-conclusion, subtlety: subtle}, weight: 0}
  - {when: {corruption: [weakened-hypothesis, strengthened-conclusion, swapped-quantifiers], subtlety: blatant}, weight: 0}
  - {when: {corruption: [changed-exponent, changed-formula], subtlety: blatant}, weight: 0}

# A statement belongs to the field with most of its keywords, or else to `other`. One of five letters or
# more may be the start of a word. A table's `field` column is tried before the statement.
keywords:
  algebra: [group, subgroup, abelian, ring, ideal, field, module, extension, galois, homomorphism, automorphism,
            irreducible, polynomial, sylow, algebraic, monoid, functor, category, scheme, sheaf, cohomolog,
            math.AC, math.AG, math.CT, math.GR, math.RA, math.RT]
  linear algebra: [vector, matrix, matrices, eigen, linear map, linear operator, inner-product, inner product,
                   determinant, self-adjoint, subspace, rank, '\mathcal{L}(V', '\in V']
  number theory: [prime, integer, divisi, divide, congruen, modulo, rational, irrational, math.NT, '\pmod', '\mid', '\gcd']
  analysis: [continuous, converge, diverge, differentiable, derivative, holomorphic, series, sequence, real, complex,
             bounded, integra, measur, banach, hilbert, sobolev, '\int', '\lim', '\sum', math.AP, math.CA, math.CV, math.FA]
  topology: [topolog, compact, connected, hausdorff, metric space, open set, closed set, dense, homeomorph, homotop,
             neighborhood, neighbourhood, regular space, normal space, math.AT, math.GN, math.GT]
  geometry: [triangle, circle, angle, polygon, manifold, curvature, geodesic, surface, polytope, riemannian, math.DG, math.MG]
  combinatorics: [graph, vertex, vertices, edge, colouring, coloring, tree, partition, matroid, hypergraph, '\binom', math.CO]
  probability: [probabilit, random, expectation, variance, almost surely, martingale, markov, brownian, '\mathbb{P}', math.PR]
