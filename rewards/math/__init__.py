"""The maths grader: whether two answers in LaTeX, Unicode or plain text mean the same.

Most pairs are decided in this process, in bounded time and without SymPy. Start at `grader`.

Parsing     `tokens` → `phrases` → `parser` and `expressions` → a `tree`
Comparing   `answers` → `matching` → `solutions`, `relations`, `scalars`, `units` → `formulas` → `values`
Fallbacks   `rewording` finds the value in a sentence, and `symbolic_worker` asks math-verify
"""
