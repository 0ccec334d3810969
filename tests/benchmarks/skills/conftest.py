import pytest


def _word(number, letters):
    return "".join(letters[int(digit)] for digit in f"{number:03}")


def _lines(line, numbers):
    return "".join(f"{line(number)}\n" for number in numbers)


@pytest.fixture
def files():
    """Made-up files in each public set's form, by their paths in a folder of copies.

    Those to train on have rows 0 to 299, and the held-out ones rows 290 to 539.
    """
    train, held = range(300), range(290, 540)
    lines = {
        "scan": lambda n: f"IN: walk {_word(n, 'abcdefghij')} OUT: I_WALK I_{_word(n, 'ABCDEFGHIJ')}",
        "adyghe": lambda n: f"{_word(n, 'абвгдежзйк')}\t{' '.join(_word(n, 'abvɡdeʒzik'))}",
        "cogs": lambda n: f"Cat {n} slept .\tsleep . agent ( x _ 2 , {n} )\tin_distribution",
        "src": lambda n: f"append A{n} , B1",
        "tgt": lambda n: f"A{n} B1",
    }
    return {
        "scan/tasks_train_length.txt": _lines(lines["scan"], train),
        "adyghe/ady_train.tsv": _lines(lines["adyghe"], train),
        "adyghe/ady_test.tsv": _lines(lines["adyghe"], held),
        "cogs/train.tsv": _lines(lines["cogs"], train) + "cat\tLAMBDA a . cat ( a )\tprimitive\n",
        "cogs/dev.tsv": _lines(lines["cogs"], held),
        **{f"pcfg/test.{side}": _lines(lines[side], train) for side in ("src", "tgt")},
        **{f"pcfg/dev.{side}": _lines(lines[side], held) for side in ("src", "tgt")},
    }


@pytest.fixture
def save(tmp_path):
    """Writes texts or bytes, by their paths, into a new folder."""

    def save(name, files):
        for path, content in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def copies(files, save):
    return save("copies", files)
