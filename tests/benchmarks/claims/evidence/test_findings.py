import pytest

from benchmarks.claims.evidence.findings import Finding, examine, is_refuted

# True statements. «a¦b» reads a in the original and b in a false edit of it.
EDITS = r"""
«75¦13» is greater than 31.
1,250 is «greater¦less» than 999.
$2^{10} «>¦<» 10^3$.
$\sqrt{«2¦4»}$ is irrational.
$«97¦91»$ is a prime number.
$2^{32} + 1$ is «not ¦»prime.
$\sin 30^\circ = \frac{1}{«2¦3»}$.
$e^{\pi} «>¦<» \pi^{e}$.
$(1+i)^2 = «2¦3»i$.
$\gcd(12, 18) = «6¦3»$.
$1 + 2 + \cdots + 100 = «5050¦5000»$.
For all odd $n$, $«8¦16» \mid n^{2}-1$.
For all «odd¦even» $n$ $8 | n^{2}-1$.
For every integer $n$, $n^3 - n$ is divisible by «6¦12».
For every integer $n$ the number $n^2 + n$ is «even¦odd».
For any real number $x$, we have $x^2 «\geq¦>» 0$.
For all real $x$, $x^2 - 14x + «49¦48» \ge 0$.
For all real $x$, $100x^2 - 1470x + «5403¦5402» > 0$.
For all real numbers $a$ and $b$, $4a^2 + 9b^2 \ge «12¦13»ab$.
For all $x, y \in \mathbb{R}$, $|x + y| «\le¦=» |x| + |y|$.
For all $x > 0$, $x + \frac{1}{x} \geq «2¦3»$.
For all $n \ge «5¦4»$, $2^n > n^2$.
$n! > 2^n$ for all integers $n \geq «4¦3»$.
$2^n > n^2$ whenever $n$ is an integer greater than «4¦2».
$n^2 \equiv 1 \pmod{«8¦16»}$ for odd $n$.
$(a+b)^2 = a^2 + «2¦3»ab + b^2$, where $a$ and $b$ are real numbers.
$$\sum_{k=1}^{n} k^2 = \frac{n(n+1)(2n+1)}{«6¦3»} \quad \text{for all } n \in \mathbb{N}.$$
$\forall x \in \mathbb{R}, x^2 + 1 > «0¦1»$.
For every positive integer $n$, $1 + 3 + 5 + \cdots + (2n-1) = n^«2¦3»$.
For $n \geq 1$, $1^3 + 2^3 + \dots + n^3 = (1 + 2 + \dots + n)^«2¦3»$.
For all $n \geq 1$, $\frac{1}{1 \cdot 2} + \frac{1}{2 \cdot 3} + \cdots + \frac{1}{n(n+1)} = \frac{n}{n+«1¦2»}$.
For $n \geq 2$, $\frac{1}{n+1} + \frac{1}{n+2} + \cdots + \frac{1}{2n} > \frac{«13¦15»}{24}$.
For $n \geq 2$, $(1 - \frac14)(1 - \frac19) \cdots (1 - \frac{1}{n^2}) = \frac{n+1}{«2¦3»n}$.
For $n \ge 1$, $\binom{n}{0} + \binom{n}{1} + \cdots + \binom{n}{n} = «2¦3»^n$.
For real $x \neq 1$ and every integer $n \ge 1$, $1 + x + \cdots + x^n = \frac{x^{n+«1¦2»} - 1}{x - 1}$.
For each positive integer $n$, $\sum_{d \mid n} \varphi(d) = «n¦n + 1»$.
For all integers $1 \le k \le n$, $k \binom{n}{k} = n \binom{n-1}{k«-1¦»}$.
For $n = 1, 2, 3, \ldots$, $\prod_{k=1}^n (1 + \frac{1}{k}) = n + «1¦2»$.
For all integers $n$ with $0 \le n \le «39¦40»$, $n^2 + n + 41$ is prime.
For all $x \in [0, «1¦2»]$, $x^2 \le x$.
For all $x \in (0, \pi/2)$, $\sin x «<¦>» x < \tan x$.
For all real $x$, $\sin^2 x «+¦-» \cos^2 x = 1$.
For all real $x$, $\sin 2x = «2¦3» \sin x \cos x$.
For all real $x$, $e^x «\geq¦>» 1 + x$.
For all $x > 0$, $\log x «\le¦\ge» x - 1$.
For every real $x$, $\lfloor x \rfloor + \lfloor x + \frac{1}{«2¦3»} \rfloor = \lfloor 2x \rfloor$.
For every real $x$, $\sqrt{x^2} = «|x|¦x»$.
For all real $\theta$, $e^{i\theta} = \cos\theta «+¦-» i\sin\theta$.
Let $a, b, c$ be positive real numbers such that $abc = 1$. Then $a + b + c \geq «3¦4»$.
Let $a, b, c > 0$ with $a + b + c = 1$. Then $\frac1a + \frac1b + \frac1c «\ge¦>» 9$.
Let $a$ and $b$ be «nonnegative ¦»reals. Then $a^3 + b^3 \ge a^2 b + a b^2$.
Let $n \geq 2$ be an integer, and let $x > «-1¦-9»$. Then $(1+x)^n \ge 1 + nx$.
Let $p$ be a prime greater than «3¦2». Then 24 divides $p^2 - 1$.
Let $p$ be «a prime¦a positive integer» and let $a$ be an integer. Then $a^p \equiv a \pmod p$.
Let $p$ and $q$ be «distinct ¦»primes. Then $p$ and $q$ are coprime.
Let $x$ be real and let $y = x^2 + 1$. Then $y \geq «1¦2»$.
Suppose $a$, $b$ and $c$ are integers. If $a \mid b$ and $b \mid c$, then $«a \mid c¦c \mid a»$.
Suppose that $p$ is «prime¦a positive integer» and $a, b$ are integers. If $p$ divides $ab$, then $p$ divides $a$ or $b$.
Given positive integers $a$ and $b$, $\gcd(a,b) \cdot \operatorname{lcm}(a,b) = «ab¦a + b»$.
If $x, y$ are complex, $||x|-|y|| «\leq¦\geq» |x-y|$.
If $z$ is a «real¦complex» number, then $z^2 = |z|^2$.
If $r$ is rational $(r \neq 0)$ and $x$ is irrational, $r+x$ is «irrational¦rational».
If $x$ is «rational¦irrational» and $y$ is irrational, then $x + y$ is irrational.
If $0 < a, b < «1¦2»$, then $ab < 1$.
If $a > b > 0$, then $\frac{1}{a} «<¦>» \frac{1}{b}$.
If $a > 1$ is an integer, then $a^2 - 1$ is «positive¦prime».
If $n$ is an integer, then $n^2 \equiv 0$ or $«1¦2» \pmod 4$.
If $n$ is an integer, then $n^2$ is congruent to 0, 1 or «4¦5» modulo 8.
If $p > 3$ is prime, then $p \equiv «\pm ¦»1$ (mod $6$).
If $n$ is an odd integer, then $n = «2¦4»k + 1$ for some integer $k$.
If $x$ and $y$ are real and $xy = 0$, then $x = 0$ «or¦and» $y = 0$.
If $m$ and $n$ are integers and $mn$ is even, then «at least one of $m$ and $n$ is¦$m$ and $n$ are both» even.
If an integer $n$ is divisible by «2¦1» and 3, then it is divisible by 6.
If positive reals $x, y$ satisfy $x + y = 2$, then $xy «\le¦<» 1$.
If $n$ is an integer, then $n^2 + 2$ is not divisible by «4¦3».
If $n$ is a positive integer, then $n(n+1)(n+2)(n+3) + «1¦2»$ is a perfect square.
If $a, b \geq 0$, then $a + b \ge 2\sqrt{ab}$, with equality if and only if $a = «b¦0»$.
For real $x$, $x^2 > 4$ «if¦if and only if» $x > 2$.
For every integer $n$, $n$ is even if and only if $n^2$ is «even¦odd».
For real $x$, $x^2 = 1$ implies $x = «\pm ¦»1$.
An integer is even if and only if its square is divisible by «4¦8».
Every prime greater than «2¦1» is odd.
All primes greater than 2 are «odd¦even».
Every even integer greater than «2¦0» is the sum of two primes.
Every prime $p \equiv «1¦3» \pmod 4$ is the sum of two squares.
Any prime divisor of $2^{11} - 1$ is congruent to 1 modulo «11¦4».
No perfect square is congruent to «2¦1» modulo 4.
The sum of two odd integers is «even¦odd».
The product of any «three¦two» consecutive integers is divisible by 6.
The square of an odd integer leaves a remainder of 1 when divided by «8¦16».
The inequality $x^2 + y^2 \ge «2¦3»xy$ holds for all real $x, y$.
There is no rational number whose square is $«12¦16»$.
There is «no¦a» rational number whose square is $12$.
There is no real $x$ such that $x^2 = «-1¦2»$.
There is «a¦no» real number $x$ with $x^3 + x + 1 = 0$.
There exists a real number $x$ such that $x^2 + x «-¦+» 1 < 0$.
There exists an integer $n$ such that $n^2 \equiv «2¦3» \pmod 7$.
There exist integers $x$ and $y$ such that $6x + 9y = «3¦4»$.
There is a prime between «20¦24» and 28.
For every integer $n > 1$ there is a prime $p$ with $n < p < «2n¦n + 3»$.
For every «positive ¦»real $x$, there exists a real $y$ such that $y^2 = x$.
The equation $7 x^{3}+«2¦1»=y^{3}$ has no solution in integers.
The equation $x^2 + y^2 = 4z + 3$ has «no¦an» integer solution.
The polynomial $x^4 + «1¦0»$ has no real roots.
$x^3 - 3x - «1¦2»$ is irreducible over $\mathbb{Q}$.
$x^2+1$ is irreducible in $\mathbb{F}_«7¦5»$
Let $p$ be «a prime¦a positive integer». The polynomial $x^2-p$ is irreducible in $\mathbb{Q}[x]$.
It is not true that for all real $x$, $x^2 «>¦\ge» 0$.
"""


def twins(line):
    start, _, rest = line.partition("«")
    choices, _, end = rest.partition("»")
    return [start + choice + end for choice in choices.split("¦")]


@pytest.mark.parametrize("line", EDITS.strip().splitlines())
def test_a_false_edit_is_refuted_and_its_original_is_not(line):
    original, edited = twins(line)
    finding = examine(original, edited)
    assert finding.outcome == "refuted"
    assert finding.witness
    assert not is_refuted(original)
