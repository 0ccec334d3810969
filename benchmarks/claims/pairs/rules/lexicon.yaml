# What the rules know of mathematical words.

# Each term implies the next, in a statement that matches `near` and not `unless`, and when it is said `of` this.
# Where the statement matches `never`, the other term would be meaningless.
# A move along a scale that is not `likely` to make a statement false is used only with a counterexample.
scales:
  - {terms: [Lipschitz continuous, uniformly continuous, continuous], near: 'metric|real|uniformly|interval'}
  - {terms: [continuously differentiable, differentiable, continuous], near: 'real |\\mathbb\{R\}|interval', unless: '\\prime|''|derivative'}
  - {terms: [entire, meromorphic]}
  - {terms: [holomorphic, continuous], near: holomorphic, unless: '\\prime|'''}
  - {terms: [continuous, measurable], near: 'measur|integra'}
  - {terms: [converges uniformly, converges pointwise]}
  - {terms: [converges absolutely, converges], near: 'series|\\sum|\\Sigma'}
  - {terms: [converges almost surely, converges in probability]}
  - {terms: [convergent, bounded], near: sequence}
  - {terms: [Cauchy, bounded], near: Cauchy}
  - {terms: [strictly increasing, nondecreasing]}
  - {terms: [strictly decreasing, nonincreasing]}
  - {terms: [strictly convex, convex]}
  - {terms: [constant, bounded], near: 'function|holomorphic', never: 'bounded|constant \$'}
  - {terms: [compact, closed], of: 'set|subset|subspace', unless: 'closed under|algebraically'}
  - {terms: [compact, locally compact], near: 'compact (\w+ )?space'}
  - {terms: [path connected, connected], never: 'graph|vertices|edges|G\(n'}
  - {terms: [metrizable, normal, regular, Hausdorff], near: 'topolog|Hausdorff|(normal|regular) space|closed sets'}
  - {terms: [compact, separable], near: metric space}
  - {terms: [homeomorphism, continuous map]}
  - {terms: [finite, countable], near: 'countabl'}
  - {terms: [uncountable, infinite], near: uncountable}
  - {terms: [cyclic, abelian, solvable], near: 'group|\bG\b', unless: 'order [0-9$]'}
  - {terms: [nilpotent, solvable], near: 'group|Lie algebra'}
  - {terms: [characteristic subgroup, normal subgroup, subgroup], near: 'normal subgroup|characteristic subgroup', unless: '/|Sylow'}
  - {terms: [characteristic, normal], near: subgroup, unless: 'field|normal subgroup|Sylow|unique'}
  - {terms: [maximal ideal, prime ideal]}
  - {terms: [principal ideal domain, unique factorization domain, integral domain, commutative ring]}
  - {terms: [Artinian, Noetherian]}
  - {terms: [free, projective, flat], near: module}
  - {terms: [finite, finitely generated], of: 'extension|module|algebra\b'}
  - {terms: [finite, algebraic], of: extension}
  - {terms: [Galois, normal, algebraic], of: extension}
  - {terms: [Galois, separable, algebraic], of: extension, unless: polynomial}
  - {terms: [purely inseparable, algebraic], of: extension}
  - {terms: [algebraically closed, perfect], near: field}
  - {terms: [irreducible, nonconstant], near: polynomial}
  - {terms: [isomorphism, homomorphism]}
  - {terms: [bijective, injective]}
  - {terms: [bijective, surjective]}
  - {terms: [bijection, injection]}
  - {terms: [bijection, surjection]}
  - {terms: [self-adjoint, normal], near: 'operator(?!name)|matri|\\mathcal\{L\}', unless: eigenv}
  - {terms: [unitary, invertible], near: 'operator(?!name)|matri'}
  - {terms: [positive definite, positive semidefinite]}
  - {terms: [orthonormal, orthogonal, linearly independent], near: vector}
  - {terms: [prime number, positive integer], near: prime number}
  - {terms: [prime integer, positive integer], near: prime integer}
  - {terms: [odd prime, odd integer], near: odd prime}
  - {terms: [integer, real number], likely: false, never: 'integer [a-z]{5}|divi|mod|prime|\\mid|order|\\sum|\\prod|\\binom|!|dots|odd|even|_'}
  - {terms: [rational, real], near: 'rational (number|coefficient)'}
  - {terms: [real, complex], near: 'real (matri|vector)', never: '[<>≤≥]|\\[lg][et]|positive|negative|bounded|eigenvalue'}
  - {terms: [transcendental, irrational], near: irrational}
  - {terms: [positive, nonnegative]}
  - {terms: [exactly one, at least one]}
  - {terms: [bipartite, triangle-free]}
  - {terms: [tree, connected graph]}
  - {terms: [Hamiltonian, connected], near: graph}
  - {terms: [independent, uncorrelated], near: random, unless: 'Var|variance'}

# Assumptions that a noun can lose and still make sense.
properties: [
  abelian, algebraic, bipartite, bounded, closed, commutative, compact, complete, connected, continuous, convex,
  coprime, countable, cyclic, dense, disjoint, distinct, even, exact, finite, finite-dimensional, finitely generated,
  Hausdorff, holomorphic, increasing, independent, infinite, injective, invertible, irreducible, locally compact, measurable,
  monic, monotone, nested, Noetherian, nonabelian, nonconstant, nonempty, nonnegative, nontrivial, nonzero,
  non-abelian, non-empty, non-negative, non-trivial, non-zero, normal, odd, open, pairwise distinct, planar, positive,
  primitive, proper, purely inseparable, separable, simple, smooth, solvable, surjective, symmetric, transitive,
  uncountable, uniformly continuous, unique,
]

# Notions that are not defined without a property.
needed by:
  finite: 'Tr(ace)?\b|Norm|\\det|\[[^\]]*:|characteristic polynomial|degree|Galois group|finite dimensional|\\ldots'
  Galois: 'Gal\b|Galois group'
  normal: '/ ?[A-Z]\$? is (abelian|cyclic|solvable|a group)|quotient group'
  algebraic: 'minimal polynomial|\]_[si]'
  invertible: '\^\{-1\}'
  differentiable: '\\prime|''|derivative'
  nonempty: ''
  non-empty: ''
  bounded: '\\(sup|inf)\b'
  open: holomorphic
  connected: planar
  positive: 'positive integer|\\sqrt|\\log|\\ln'

# What a claim that something is so can be made to claim as well.
extras:
  abelian: [finite]
  commutative: [finite]
  solvable: [finite]
  subgroup: [normal, abelian, finite]
  group: [abelian, finite]
  ideal: [principal]
  maximal ideal: [principal]
  field: [finite]
  extension: [finite, separable]
  subextension: [finite, separable]
  subspace: [proper]
  map: [injective, surjective]
  morphism: [surjective]
  function: [bounded]
  sequence: [monotone]
  continuous: [bounded, injective]
  convex: [bounded]
  increasing: [bounded]
  monotonically increasing: [bounded]
  open: [dense]
  closed: [connected, bounded]
  compact: [connected]
  connected: [compact]
  path connected: [compact]
  regular: [compact, connected]
  perfect: [connected]
  measurable: [bounded]
  invertible: [symmetric]

# Signs that such a property may follow from the assumptions.
settled by:
  finite: 'order|elements|\|G\||finitely'
  abelian: 'commut|center|centre|order'
  normal: 'abelian|center|centre|kernel|index'
  bounded: 'compact|\[|finite'
  compact: 'finite|\['
  connected: 'convex|interval|\\\|'
  separable: 'characteristic|perfect'

# Names in which the first word is not a property of the second.
names: [
  algebraic closure, algebraic closures, separable closure, normal closure, normal form, normal distribution,
  finite complement, open map, open maps, closed form, exact sequence, symmetric group, algebraic group, primitive root,
  primitive element, connected component, connected components, convex hull, disjoint union, rational function,
  characteristic polynomial, real function, real line, real part, real root, algebraic variety, complete graph,
  positive definite, positive semidefinite, separable degree, free group, constant term, normal space,
  proper inclusion, perfect matching, perfect square,
  at most countable, at most countably,
]

# What holds of one does not hold of the other.
opposites:
  - [converges, diverges]
  - [convergent, divergent]
  - [rational, irrational]
  - [reducible, irreducible]
  - [finite, infinite]
  - [finitely many, infinitely many]
  - [countable, uncountable]
  - [connected, disconnected]
  - [separable over, inseparable over]
  - [bounded, unbounded]
  - [even, odd]
  - [positive, negative]
  - [prime, composite]
  - [empty, nonempty]
  - [abelian, nonabelian]
  - [commutative, noncommutative]
  - [continuous, discontinuous]
  - [linearly dependent, linearly independent]
  - [degenerate, nondegenerate]
  - [algebraic, transcendental]
  - [increasing, decreasing]

# Easily taken for each other.
neighbours:
  - [open, closed]
  - [injective, surjective]
  - [convex, concave]
  - [smallest, largest]
  - [coarsest, finest]
  - [union, intersection]
  - [supremum, infimum]
  - [maximum, minimum]
  - [sum, product]
  - [kernel, image]

# Inequalities in words.
comparisons:
  - [at most, at least]
  - [less than, greater than]
  - [smaller than, larger than]
  - [fewer than, more than]
