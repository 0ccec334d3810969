import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from unicodedata import normalize

import pytest

from benchmarks.skills import published
from benchmarks.skills.catalogue import SKILLS, examples, panel
from sampling.records.errors import UsageError

PUBLIC = ["scan", "adyghe", "cogs", "pcfg"]
CLONES = {
    "scan": "brendenlake/SCAN/{}length_split",
    "adyghe": "sigmorphon/2020/{}task1/data/{split}",
    "cogs": "najoungkim/COGS/{}data",
    "pcfg": "i-machine-think/am-i-compositional/{}data/pcfgset/pcfgset",
}


def everything(folder, names=PUBLIC):
    return [(examples(name, folder=folder), panel(name, folder)) for name in names]


def as_upstream(path, branch=""):
    skill, name = path.split("/")
    return f"{CLONES[skill].format(branch, split='test' if 'test' in name else 'train')}/{name}"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A web server over the folder `site`, in GitHub's place."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(published, "RAW_FILES", f"http://127.0.0.1:{server.server_port}/site")
        yield server
        server.shutdown()
    published._download.cache_clear()


@pytest.mark.parametrize(
    ("name", "ending", "gold"),
    [
        ("scan", "as actions: walk bcd\nResponse:", "I_WALK I_BCD"),
        ("adyghe", "\nWord: бвг\nAnswer:", "b v ɡ"),
        ("cogs", "\nSentence: Cat 123 slept .\nAnswer:", "sleep . agent ( x _ 2 , 123 )"),
        ("pcfg", "\nExpression: append A123 , B1\nAnswer:", "A123 B1"),
    ],
)
def test_a_line_becomes_a_prompt_and_its_gold(copies, name, ending, gold):
    problems = [*examples(name, folder=copies), *panel(name, copies)]
    assert [(p.gold, p.grader) for p in problems if p.prompt.endswith(ending)] == [(gold, "exact")]
    assert not any("LAMBDA" in problem.gold for problem in problems)


def test_files_are_found_loose_in_clones_and_in_zip_files_among_others_of_their_names(files, save, copies):
    cloned = {as_upstream(path).partition("/")[2]: text for path, text in files.items()}
    decoys = {
        f"{place}/{Path(path).name}": "a decoy"
        for path in files
        for place in ("am-i-compositional/data/pcfgset/productivity", "2020/task0", "A/data", "ReCOGS/data")
    }
    layouts = {
        "loose": {Path(path).name: text for path, text in files.items()},
        "clones": cloned,
        "zips": {path.replace("/", "-master/", 1): text for path, text in cloned.items()},
        "inside": {path.partition("/")[2]: text for path, text in cloned.items()},
    }
    expected = everything(copies)
    for name, layout in layouts.items():
        assert everything(save(name, decoys | layout)) == expected, name
    for name in PUBLIC:
        with pytest.raises(UsageError, match="decoys has no"):
            panel(name, save("decoys", decoys))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text + "\n \n\t\t\n",
        lambda text: normalize("NFD", text),
        lambda text: text.rstrip("\n"),
        lambda text: text.replace("\n", " \n\n"),
        lambda text: "".join(reversed(text.splitlines(keepends=True))) + text,
    ],
    ids=["bom", "crlf", "blank-tail", "decomposed", "no-last-newline", "spaced", "reordered-and-repeated"],
)
def test_the_way_that_a_file_was_saved_changes_no_row(files, save, copies, change):
    assert everything(save("other", {path: change(text) for path, text in files.items()})) == everything(
        copies
    )


@pytest.mark.parametrize(
    ("path", "line", "message"),
    [
        ("scan/tasks_train_length.txt", "IN: walk OUT:", "IN:.*OUT:.*'IN: walk OUT:'"),
        ("adyghe/ady_train.tsv", "аб a b", "tab.*'аб a b'"),
        ("adyghe/ady_test.tsv", "word\tipa", "Cyrillic"),
        ("cogs/dev.tsv", "A cat .\t \tin_distribution", "logical form"),
        ("pcfg/test.src", "<!DOCTYPE html>", "test.tgt.*DOCTYPE"),
        ("pcfg/dev.tgt", "", r"dev.src.*nothing"),
        ("pcfg/dev.tgt", "\udce9", "UTF-8"),
    ],
)
def test_a_malformed_line_is_named(files, save, path, line, message):
    lines = files[path].splitlines()
    broken = "\n".join([*lines[:2], line, *lines[2:]]).encode(errors="surrogateescape")
    with pytest.raises(UsageError, match=f"{path}, line 3: .*{message}"):
        examples(path.partition("/")[0], folder=save("broken", files | {path: broken}))


@pytest.mark.parametrize(
    ("name", "changed", "cause"),
    [
        ("cogs", {"cogs/dev.tsv": None}, "broken/cogs .*dev.tsv"),
        ("cogs", {"cogs/dev.tsv": ""}, "cogs .* 0 rows.*225"),
        ("cogs", {"cogs/train.tsv": ""}, "cogs .*no rows.*train"),
        ("pcfg", {"pcfg/test.tgt": "A0 B1\n"}, "test.tgt, line 2"),
    ],
)
def test_a_file_that_is_absent_or_cut_short_comes_with_what_to_fetch(files, save, name, changed, cause):
    folder = save("broken", {path: text for path, text in (files | changed).items() if text is not None})
    with pytest.raises(UsageError, match=cause) as caught:
        examples(name, folder=folder)
    urls = [f"https://raw.githubusercontent.com/{as_upstream(p, 'HEAD/')}" for p in files if name in p]
    for part in (*urls, "teach.skills_folder", "data make --source FOLDER"):
        assert part in str(caught.value)


@pytest.mark.parametrize("path", ["absent", "cogs/train.tsv", "~no-such-user/skills"])
def test_a_folder_that_is_none_is_refused(copies, monkeypatch, path):
    monkeypatch.chdir(copies)
    with pytest.raises(UsageError, match=f"folder {path} "):
        panel("cogs", Path(path))


def test_with_no_folder_the_files_are_downloaded_once(files, save, copies, site, capsys):
    save("site", {as_upstream(path, "HEAD/"): text for path, text in files.items()})
    assert everything(None) == everything(copies)
    assert capsys.readouterr().err.count('"GET ') == len(files)


def test_a_failed_download_says_how_to_do_without(site):
    with pytest.raises(UsageError, match=r"(?s)train\.tsv.*not found.*skills_folder"):
        panel("cogs")
    site.shutdown()
    site.server_close()
    with pytest.raises(UsageError, match=r"(?s)train\.tsv.*onnect.*skills_folder"):
        panel("cogs")


@pytest.mark.parametrize(
    ("name", "rows", "first"),
    [
        ("scan", 16_765, "scan-161a2c1b605877d0"),
        ("adyghe", 3600, "adyghe-0e4dd464a754d2c7"),
        ("cogs", 24_000, "cogs-00ccee7c8c07ee9d"),
        ("pcfg", 9721, "pcfg-3094e0691e7282b2"),
    ],
)
def test_the_published_files_hold_a_full_lesson_and_a_fixed_panel(public_data, name, rows, first):
    folder = public_data / "skills"
    training, held_out = examples(name, rows, folder=folder), panel(name, folder)
    assert rows >= SKILLS[name].updates
    assert len({problem.prompt for problem in (*training, *held_out)}) == rows + 225
    assert held_out[0].id == first
