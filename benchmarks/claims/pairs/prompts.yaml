# What the writer and the reviewer are told. In an example, the span to change stands between « and ».

writer:
  system: You turn a true theorem into a false one by rewriting only the part between « and ». Reply with the new part alone.
  subtlety: {blatant: Make the error plain., moderate: Make the error believable., subtle: Make the error as small as you can.}
  corruptions:
    flipped-inequality:
      task: Change the inequality.
      examples:
        - ['For all real $a, b$, $a^2 + b^2 «\geq» 2ab$.', '\leq']
        - ['A tree on $n$ vertices has «at most» $n - 1$ leaves.', at least]
    changed-constant:
      task: Change the number.
      examples:
        - ['A tree on $n$ vertices has $n - «1»$ edges.', '2']
        - ['The angles of a triangle add up to «180» degrees.', '360']
    changed-exponent:
      task: Change the exponent.
      examples:
        - ['The sum of the first $n$ odd numbers is $n^«2»$.', '3']
        - ['A ball of radius $r$ has volume $\frac{4}{3} \pi r^«3»$.', '2']
    changed-formula:
      task: Write a similar formula that is wrong.
      examples:
        - ['For square matrices $A$ and $B$, $\det(AB) = «\det(A) \det(B)»$.', '\det(A) + \det(B)']
        - ['A set with $n$ elements has $N$ subsets, where $N = «2^n»$.', 'n^2']
    weakened-hypothesis:
      task: Assume less, so that the conclusion no longer follows.
      examples:
        - ['Every «compact» metric space is complete.', bounded]
        - ['Every «finite» integral domain is a field.', countable]
        - ['If a sequence is «convergent», then it is Cauchy.', bounded]
    strengthened-conclusion:
      task: Claim more than is true.
      examples:
        - ['Every differentiable function is «continuous».', uniformly continuous]
        - ['Every group of order $p^2$, for a prime $p$, is «abelian».', cyclic]
        - ['Every Cauchy sequence is «bounded».', monotone]
    opposite-conclusion:
      task: Claim the opposite.
      examples:
        - ['The harmonic series «diverges».', converges]
        - ['The number $e$ «is» transcendental.', is not]
        - ['A compact subset of a metric space is «closed».', open]
    swapped-quantifiers:
      task: Change the quantifiers, or their order.
      examples:
        - ['In a group, «for every $x$ there exists $y$ such that» $xy = e$.', 'there exists $y$ such that for every $x$,']
        - ['A real polynomial $p$ of odd degree has $p(x) = 0$ for «some» real $x$.', every]
    converse:
      task: Exchange the hypothesis and the conclusion.
      examples:
        - ['If «$f$ is differentiable, then $f$ is continuous».', '$f$ is continuous, then $f$ is differentiable']
        - ['Every «cyclic group is abelian».', abelian group is cyclic]

evol:
  first: |-
    Rewrite this true theorem into a statement that looks much like it and is false. {way} Reply with the new statement alone.

    {statement}
  second: |-
    Rewrite this false statement so that its error is harder to find. {way} It must stay false, and may grow by a few words only. Reply with the new statement alone.

    {statement}
  ways:
    - Add one more constraint or requirement.
    - Make what it claims deeper or broader.
    - Replace a general notion with a more specific one.
    - Make it take more steps of reasoning to check.

reviewer:
  twin: |-
    This theorem is true:

    {theorem}

    Here is an altered statement. The change may or may not have made it false.

    {twin}

    Decide whether the altered statement is false. It is false only if you can give a counterexample, or show that it contradicts the theorem. Explain briefly. End with \boxed{{False}}, \boxed{{True}}, or \boxed{{Unclear}} if it is meaningless or you cannot tell.
  theorem: |-
    Here is a mathematical statement.

    {theorem}

    Decide whether it is true. Explain briefly. End with \boxed{{False}}, \boxed{{True}}, or \boxed{{Unclear}} if it is meaningless or you cannot tell.
  again: Give your verdict alone.
