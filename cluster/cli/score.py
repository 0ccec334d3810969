"""`score`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from sampling.checkpoints.downloads import downloading


@downloading()
def score(
    samples: str,
    /,
    *overrides: Annotated[str, Parameter(allow_leading_hyphen=True)],
    scorer: str,
    out: str,
    aggregation: Literal["min", "product", "last"] = "min",
) -> None:
    """Fill the score column of samples, for Best-of-N and the weighted vote, without generating again.

    Parameters
    ----------
    samples
        A run or eval directory, or a samples file.
    overrides
        Arguments for loading the scorer, such as model_args.device_map=auto.
    scorer
        A reward model's hub name or folder, logprob:MODEL, or file.py:function.
    out
        The file or URL to write: .parquet, .jsonl, .json, .csv or .tsv.
    aggregation
        How a process reward model's steps make one score.
    """
    from cluster.jobs.outputs import written_here
    from cluster.jobs.score import model_arguments, score_samples
    from sampling.scorers.spec import ScorerSpec

    spec = ScorerSpec.parse(scorer, aggregation, model_arguments(overrides))
    with written_here(out, inputs=[samples]) as (file, shown):
        summary = shown(score_samples(samples, spec, file))
    print(summary)
