import pytest

from benchmarks.data import read_problems, split_problems
from benchmarks.data.problems import read_source
from benchmarks.data.split import write_split
from benchmarks.data.writers import write_rows
from benchmarks.generated import generate
from sampling.records.errors import UsageError

PAPERS = ["math/9912001", "0704.0001v2", "https://arxiv.org/abs/2512.01234", "arXiv:2601.00001", 2602.1]
PAIRS = [{"original_statement": f"T{n}", "perturbed_statement": f"F{n}"} for n in range(5)]


def test_held_out_groups_are_whole_and_depend_on_the_seed_but_not_the_order():
    problems = generate("comparisons", 100)
    train, held = split_problems(problems, groups=10, seed=1)
    assert (len(train), len(held)) == (80, 20)
    assert not {p.group for p in train} & {p.group for p in held}
    assert split_problems(problems[::-1], groups=10, seed=1)[1] == held[::-1]
    assert split_problems(problems, groups=10, seed=2)[1] != held


@pytest.mark.parametrize(("after", "first_held"), [("9912", 1), ("2511", 2), ("2512", 3), ("2601", 4)])
def test_papers_later_than_the_month_are_held_out(read, after, first_held):
    problems = read([row | {"source": paper} for row, paper in zip(PAIRS, PAPERS, strict=True)])
    assert split_problems(problems, after=after) == (problems[: 2 * first_held], problems[2 * first_held :])


def test_a_group_goes_with_its_latest_paper(read):
    rows = zip(["2501.00001", "2601.00001", "2501.00002"], "aab", strict=True)
    problems = read([{"prompt": "Q", "gold": 1, "arxiv_id": paper, "group": group} for paper, group in rows])
    assert split_problems(problems, after="2512") == (problems[2:], problems[:2])


@pytest.mark.parametrize(
    ("paper", "options", "message"),
    [
        (None, {}, "--groups.*--after"),
        (None, {"groups": 1, "after": "2512"}, "--groups.*--after"),
        (None, {"groups": 5}, "5 of 5.*--groups"),
        (None, {"groups": 0}, "0 of 5.*--groups"),
        (None, {"after": "2025"}, "2025.*YYMM"),
        (None, {"after": "2512"}, "1:original.*arxiv_id"),
        ("2501.00001", {"after": "2512"}, "2512.*2501.*2501"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(read, paper, options, message):
    with pytest.raises(UsageError, match=message):
        split_problems(read([row | {"source": paper} for row in PAIRS]), **options)


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet", ".csv"])
@pytest.mark.parametrize(
    "rows", [PAIRS, [{"question": f"Q{n}", "choices": ["x", "y"], "answer": n % 2} for n in range(5)]]
)
def test_the_two_files_read_back_as_the_two_parts(tmp_path, rows, suffix):
    write_rows(rows, tmp_path / f"all{suffix}")
    reading = read_source(tmp_path / f"all{suffix}")
    paths = list(write_split(reading, tmp_path, groups=2, after=None, seed=0))
    assert [path.name for path in paths] == [f"train{suffix}", f"heldout{suffix}"]
    assert tuple(map(read_problems, paths)) == split_problems(reading.problems, groups=2)
    with pytest.raises(UsageError, match=rf"train\{suffix}.* input"):
        write_split(read_source(paths[0]), tmp_path, groups=1, after=None, seed=0)
