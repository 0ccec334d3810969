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

# A statement belongs to the field with most of its keywords, matched at the start of a word, or else to `other`.
keywords:
  algebra: [group, subgroup, abelian, ring, ideal, field, module, extension, galois, homomorphism, automorphism,
            irreducible, polynomial, sylow, algebraic, monoid, functor, category, scheme, sheaf, cohomolog]
  linear algebra: [vector, matrix, matrices, eigen, linear map, linear operator, inner-product, inner product,
                   determinant, self-adjoint, subspace, rank, '\mathcal{L}(V', '\in V']
  number theory: [prime, integer, divisi, divide, congruen, modulo, rational, irrational, odd, even, '\pmod', '\mid', '\gcd']
  analysis: [continuous, converge, diverge, differentiable, derivative, holomorphic, series, sequence, real, complex,
             bounded, integra, measur, banach, hilbert, sobolev, '\int', '\lim', '\sum']
  topology: [topolog, compact, connected, hausdorff, metric space, open set, closed set, dense, homeomorph, homotop,
             neighborhood, neighbourhood, regular space, normal space]
  geometry: [triangle, circle, angle, polygon, manifold, curvature, geodesic, surface, polytope, riemannian]
  combinatorics: [graph, vertex, vertices, edge, colouring, coloring, tree, partition, matroid, hypergraph, '\binom']
  probability: [probabilit, random, expectation, variance, almost surely, martingale, markov, brownian]
