"""What a run once answered and later did not, beside what sampling alone would show.

Source: "Temporal Sampling for Forgotten Reasoning in LLMs", which takes one greedy sample from each
checkpoint. With several samples, each figure is its expectation over one draw per checkpoint. The
chance levels are not in the paper.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from benchmarks.stats.intervals import Figure, Floats
from sampling.temporal.pass_at_k import pass_at_k

Counts = NDArray[np.int64]


def forgetting(samples: Counts, correct: Counts, *, has_base: bool) -> dict[str, Figure]:
    """The forgetting figures, from counts of shape [problems, checkpoints], oldest first.

    With `has_base`, the first column is the base model. For pass rates r and T trained checkpoints:

    - `final`: r_final;
    - `ever_correct`: Pass@T|T, right at some trained checkpoint;
    - `temporal_forgetting`: `ever_correct − final`;
    - `ever_forgotten`: right at some trained checkpoint and wrong at the next;
    - `lost`: `r_base · (1 − r_final)`;
    - `lost_by_chance`: `c(N − c) / (N(N − 1))` on the base model, which is `lost` had nothing changed;
    - `temporal_forgetting_by_chance`, `ever_forgotten_by_chance`: those figures had each problem's
      samples been dealt to the trained checkpoints at random.

    A chance level needs two samples of every problem. One sample may be a greedy one, which owes
    nothing to chance.
    """
    undefined = np.full(len(samples), np.nan)
    final = ever_correct = ever_forgotten = lost = undefined
    lost_by_chance = temporal_by_chance = forgotten_by_chance = undefined

    n, c = samples[:, int(has_base) :], correct[:, int(has_base) :]
    trained = n.shape[1]
    if trained:
        rates = c / n
        final = rates[:, -1]
        ever_correct = 1 - (1 - final) * np.prod(1 - rates[:, :-1], axis=1)
        ever_forgotten = _ever_forgotten(rates)
    if trained and n.min() >= 2:
        pooled = n.sum(axis=1, keepdims=True), c.sum(axis=1, keepdims=True)
        temporal_by_chance = pass_at_k(*pooled, trained) - pass_at_k(*pooled, 1)
        forgotten_by_chance = _ever_forgotten_by_chance(*pooled, trained)
    if has_base:
        n_base, c_base = samples[:, 0], correct[:, 0]
        lost = c_base / n_base * (1 - final)
        if n_base.min() >= 2:
            lost_by_chance = c_base * (n_base - c_base) / (n_base * (n_base - 1))

    figures = {
        "final": final,
        "ever_correct": ever_correct,
        "temporal_forgetting": ever_correct - final,
        "temporal_forgetting_by_chance": temporal_by_chance,
        "ever_forgotten": ever_forgotten,
        "ever_forgotten_by_chance": forgotten_by_chance,
        "lost": lost,
        "lost_by_chance": lost_by_chance,
    }
    # Rounding leaves specks such as −1e-17 where a figure is 0.
    return {name: Figure.mean(np.abs(values.round(12))) for name, values in figures.items()}


def _ever_forgotten(rates: Floats) -> Floats:
    """One less the chance of the histories that never forget: wrong for a while, then right to the end."""
    never_right, right_since = np.ones(len(rates)), np.zeros(len(rates))
    for rate in rates.T:
        never_right, right_since = never_right * (1 - rate), (never_right + right_since) * rate
    return 1 - never_right - right_since


def _ever_forgotten_by_chance(samples: Counts, correct: Counts, checkpoints: int) -> Floats:
    """The same for draws without replacement from one urn per problem; counts have shape [problems, 1]."""
    right = np.arange(checkpoints + 1)
    log_history = (
        _log_arrangements(correct, right)
        + _log_arrangements(samples - correct, checkpoints - right)
        - _log_arrangements(samples, np.array(checkpoints))
    )
    return 1 - np.exp(log_history).sum(axis=1)


def _log_arrangements(n: Counts, k: Counts) -> Floats:
    """log(n! / (n − k)!), which is −∞ for k > n."""
    return gammaln(n + 1) - gammaln(np.maximum(n - k + 1, 0))
