"""What a run once answered and later did not, beside what sampling alone would show.

Source: "Temporal Sampling for Forgotten Reasoning in LLMs", which takes one greedy sample from each
checkpoint. With several samples, each figure is its expectation over one draw per checkpoint. The
chance levels are not in the paper.
"""

import numpy as np
from scipy.special import gammaln

from benchmarks.stats.intervals import Counts, Figure, Floats
from sampling.temporal.estimators import pass_at_k


def forgetting(samples: Counts, correct: Counts, *, has_base: bool) -> dict[str, Figure]:
    """Return the forgetting figures, from counts of shape [problems, checkpoints], oldest first.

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
        lost_by_chance = chance_loss(n_base, c_base)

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


def chance_loss(samples: Counts, correct: Counts, k: int = 1) -> Floats:
    """Return the chance that k draws pass and k more from the same samples do not: `Pass@2k − Pass@k`.

    At k = 1 it is `c(N − c) / (N(N − 1))`. It is NaN unless every problem has 2k samples.
    """
    if samples.min() < 2 * k:
        return np.full(len(samples), np.nan)
    twice, once = (pass_at_k(samples[:, None], correct[:, None], draws) for draws in (2 * k, k))
    return np.maximum(twice - once, 0)


def lost_at_k(samples: Counts, correct: Counts, k: int) -> dict[str, Figure]:
    """Return the share of problems that k draws pass at the first checkpoint and not at the last.

    `by_chance` is that share had the first checkpoint been drawn from twice.
    """
    base, final = (pass_at_k(samples[:, [j]], correct[:, [j]], k) for j in (0, -1))
    chance = chance_loss(samples[:, 0], correct[:, 0], k)
    return {"lost": Figure.mean(base * (1 - final)), "by_chance": Figure.mean(chance)}


def transition(samples: Counts, correct: Counts) -> dict[str, Figure]:
    """Return what happens to problems between two checkpoints, from counts of shape [problems, 2].

    `by_chance` is what `forgotten` and `improved` would each be, had the two been dealt their samples
    at random.
    """
    before, after = (correct / samples).T
    chance = chance_loss(samples.sum(axis=1), correct.sum(axis=1))
    figures = {
        "forgotten": before * (1 - after),
        "improved": (1 - before) * after,
        "both_right": before * after,
        "both_wrong": (1 - before) * (1 - after),
        "by_chance": chance if samples.min() >= 2 else np.full(len(samples), np.nan),
    }
    return {name: Figure.mean(values) for name, values in figures.items()}


def _ever_forgotten(rates: Floats) -> Floats:
    """Return each problem's chance of being right at one checkpoint and wrong at the next.

    It is one less the chance of the histories that never forget: wrong for a while, then right to the end.
    """
    never_right, right_since = np.ones(len(rates)), np.zeros(len(rates))
    for rate in rates.T:
        never_right, right_since = never_right * (1 - rate), (never_right + right_since) * rate
    return 1 - never_right - right_since


def _ever_forgotten_by_chance(samples: Counts, correct: Counts, checkpoints: int) -> Floats:
    """Return `_ever_forgotten` had every checkpoint drawn, without replacement, from the pooled samples.

    The counts have shape [problems, 1].
    """
    right = np.arange(checkpoints + 1)
    log_history = (
        _log_arrangements(correct, right)
        + _log_arrangements(samples - correct, checkpoints - right)
        - _log_arrangements(samples, np.array(checkpoints))
    )
    return 1 - np.exp(log_history).sum(axis=1)


def _log_arrangements(n: Counts, k: Counts) -> Floats:
    """Return log(n! / (n − k)!), which is −∞ for k > n."""
    return gammaln(n + 1) - gammaln(np.maximum(n - k + 1, 0))
