import gzip
import io
import tarfile
import time
import zipfile

import pytest

from benchmarks.claims.theorems import archives
from benchmarks.claims.theorems.sources import check_sources, read_sources
from sampling.records.errors import UsageError


def lemma(name):
    return rf"\begin{{lemma}}\label{{{name}}}The set ${name}$ is empty.\end{{lemma}}"


def document(body, preamble=""):
    return rf"\documentclass{{article}}{preamble}\begin{{document}}{body}\end{{document}}"


def tar(files):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member, data = tarfile.TarInfo(name), content.encode() if isinstance(content, str) else content
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def found(theorems):
    return [(theorem.paper, theorem.id) for theorem in theorems]


PAPER = {
    "abstract.tex": lemma("a"),
    "body.tex": document("\\input abstract \\include{parts/b}\n%\\input{old}\n", r"\usepackage{amsmath,own}"),
    "old.tex": lemma("old"),
    "own.sty": r"\newtheorem{fact}{Lemma}\def\E{\emptyset}\title{On sets}",
    "parts/b.tex": r"\input{missing}\begin{fact}\label{b}The set $\E$ is empty.\end{fact}",
    "figure.png": b"\x89PNG",
}


@pytest.mark.parametrize(
    ("name", "content", "arxiv_id"),
    [
        ("arXiv-2504.01234v2.tar.gz", gzip.compress(tar(PAPER)), "2504.01234"),
        ("2504.01234", gzip.compress(tar({f"./{n}": c for n, c in PAPER.items()})), "2504.01234"),
        ("0704.0001v1.tar", tar(PAPER), "0704.0001"),
        ("math0601001.gz", gzip.compress(tar(PAPER)), "math/0601001"),
        ("arXiv-hep-th_9901001v3.tgz", gzip.compress(tar(PAPER)), "hep-th/9901001"),
        ("sets.zip", zipped({f"src/{n}": c for n, c in PAPER.items()} | {"__MACOSX/._a.tex": "x"}), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_archive_is_one_paper(write, read, name, content, arxiv_id):
    folder = write({name: content})
    theorems, skipped = read(folder / name)
    assert found(theorems) == [(arxiv_id or "sets", "a"), (arxiv_id or "sets", "b")]
    assert {(theorem.arxiv_id, theorem.title) for theorem in theorems} == {(arxiv_id, "On sets")}
    assert theorems[1].statement == r"The set $\emptyset$ is empty."
    assert not skipped
    assert read(folder) == (theorems, [])
    assert [path.name for path in folder.iterdir()] == [name]


@pytest.mark.parametrize("name", ["2504.01234.gz", "2504.01234v1", "2504.01234.tar.gz", "2504.01234.tex.gz"])
def test_a_single_gzipped_file_is_read_whatever_it_is_called(write, read, name):
    theorems, _ = read(write({name: gzip.compress(document(lemma("a")).encode())}))
    assert found(theorems) == [("2504.01234", "a")]


def test_a_bulk_archive_gives_each_paper_and_names_those_that_fail(write, read):
    bulk = {
        "2504/2504.00001.gz": gzip.compress(tar(PAPER))[:-99],
        "2504/2504.00002.pdf": b"%PDF-1.5",
        "2504/2504.00003.gz": gzip.compress(lemma("c").encode()),
        "2504/2504.00004.gz": gzip.compress(
            tar({"a.tex": document(lemma("d")), "b.tex": document(lemma("e"))})
        ),
    }
    theorems, skipped = read(write({"arXiv_src_2504_001.tar": tar(bulk)}))
    assert found(theorems) == [("2504.00003", "c"), ("2504.00004", "d"), ("2504.00004", "e")]
    assert [each.name.rpartition("/")[2] for each in skipped] == ["2504.00001.gz", "2504.00002.pdf"]
    assert "whole archive" in skipped[0].reason
    assert "PDF" in skipped[1].reason


def test_a_folder_of_one_paper_names_the_draft_that_it_leaves(write, read):
    theorems, [skipped] = read(write({f"sets/{name}": content for name, content in PAPER.items()}) / "sets")
    assert found(theorems) == [("sets", "a"), ("sets", "b")]
    assert skipped.name.endswith("old.tex")


def test_a_file_that_cannot_be_read_does_not_cost_the_paper_beside_it(write, read):
    lemma = r"\begin{document}\begin{lemma}All $x$ are %s.\end{lemma}\end{document}"
    folder = write({"2504.01234/main.tex": lemma % "even", "other.tex": lemma % "odd"}) / "2504.01234"
    (folder / "link.tex").symlink_to("../other.tex")
    theorems, skipped = read(folder)
    assert [theorem.statement for theorem in theorems] == ["All $x$ are even."]
    assert [source.name for source in skipped] == [str(folder / "link.tex")]


def test_a_folder_of_many_gives_no_theorem_twice(write, read):
    folder = write(
        {
            "one.tex": document(r"\input{shared/part}"),
            "shared/part.tex": lemma("a"),
            "two.tex": document(lemma("b")),
            "two_copy.tex": document(lemma("b")),
            "three/main.tex": document(r"\subfile{chapter}" + lemma("d")),
            "three/chapter.tex": document(lemma("c")).replace("article", "subfiles"),
            "2504.01234v1.gz": gzip.compress(lemma("wrong").encode()),
            "2504.01234v2.gz": gzip.compress(lemma("e").encode()),
            "broken.zip": b"PK\x03\x04",
            "table.csv": "id,statement\nf,All is well.\n",
            "README.txt": "These are my papers.",
            ".git/x.tex": lemma("hidden"),
        }
    )
    theorems, skipped = read(folder, folder / "two.tex", folder)
    expected = [("one", "a"), ("two", "b"), ("2504.01234", "e"), (None, "f"), ("three", "c"), ("three", "d")]
    assert found(theorems) == expected
    names = [each.name.rpartition("/")[2] for each in skipped]
    assert names == ["two_copy.tex", "2504.01234v1.gz", "broken.zip", "two.tex"]


def test_files_named_by_a_wildcard_are_not_read_again_as_papers(write, read):
    folder = write({"2504.01234/a.tex": lemma("a"), "2504.01234/main.tex": document(r"\input{a}")})
    theorems, skipped = read(*sorted(folder.glob("*/*.tex")))
    assert (found(theorems), skipped) == ([("2504.01234", "a")], [])


def test_a_flag_may_be_set_in_another_file(write, read):
    body = rf"\newif\iflong\input{{flags}}\iflong{lemma('a')}\else{lemma('b')}\fi"
    theorems, _ = read(write({"main.tex": document(body), "flags.tex": r"\longtrue"}))
    assert [theorem.id for theorem in theorems] == ["a"]


@pytest.mark.parametrize("named", ["paper", "paper/main.tex"])
def test_input_stays_inside_the_papers_folder(write, read, tmp_path, named):
    inputs = ("../secret", f"{tmp_path}/secret", "link", "up/secret", "loop", "main", "\0", "x" * 299)
    write({"secret.tex": lemma("secret")})
    write({"paper/main.tex": document("".join(rf"\input{{{name}}}" for name in inputs) + lemma("a"))})
    for name, target in (("link.tex", "../secret.tex"), ("up", ".."), ("loop.tex", "loop.tex")):
        (tmp_path / "paper" / name).symlink_to(target)
    assert found(read(tmp_path / named)[0]) == [("paper", "a")]


def test_an_archive_reads_nothing_on_disk(write, read, tmp_path):
    link = tarfile.TarInfo("link.tex")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "secret.tex")
    main = document(rf"\input{{link}}\input{{secret}}\input{{{tmp_path}/secret}}" + lemma("a"))
    write({"secret.tex": lemma("secret"), "p.tar": link.tobuf() + tar({"main.tex": main})})
    assert found(read(tmp_path / "p.tar")[0]) == [("p", "a")]


def test_exponential_inclusion_reads_each_file_once(write, read):
    files = {f"f{i}.tex": rf"\input{{f{i + 1}}}" * 10 + r"\input{f0}" for i in range(15)}
    theorems, _ = read(write(files | {"f15.tex": lemma("a"), "main.tex": document(r"\input{f0}")}))
    assert [theorem.id for theorem in theorems] == ["a"]


def header(name, size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT) + bytes(2048)


ZEROS = gzip.compress(bytes(2**20))


@pytest.mark.parametrize(
    "bomb",
    [
        ZEROS * 2000,
        gzip.compress(header("a.tex", 2**31)) + ZEROS * 2000,
        gzip.compress(header("a.png", 2**31)) + ZEROS * 2000,
        gzip.compress(header("a", 2**31, tarfile.XHDTYPE)) + ZEROS * 2000,
    ],
    ids=["gzip", "text", "figure", "header"],
)
def test_a_bomb_is_refused_quickly_and_the_rest_go_on(write, read, bomb):
    folder = write({"a.tar.gz": bomb, "b.tex": lemma("b")})
    start = time.process_time()
    theorems, [skipped] = read(folder)
    assert time.process_time() - start < 2
    assert found(theorems) == [("b", "b")]
    assert " MB" in skipped.reason


@pytest.mark.parametrize("pack", [tar, zipped])
@pytest.mark.parametrize(("limit", "value"), [("MAX_MEMBERS", 3), ("MAX_FILE_BYTES", 1000)])
def test_each_kind_of_archive_is_held_to_the_limits(write, read, monkeypatch, pack, limit, value):
    monkeypatch.setattr(archives, limit, value)
    theorems, [skipped] = read(write({"2504.01234": pack(PAPER | {"long.tex": " " * 2000})}))
    assert not theorems
    assert "over" in skipped.reason


def test_sources_are_read_only_as_they_are_asked_for(write):
    folder = write({"a.gz": gzip.compress(lemma("a").encode()), "b.gz": b""})
    sources = read_sources([str(folder)])
    next(sources)
    write({"b.gz": gzip.compress(lemma("b").encode())})
    assert lemma("b") in next(sources).documents


def test_a_folder_with_nothing_to_read_is_named(write, read):
    assert "no LaTeX" in read(write({"notes.md": "x"}))[1][0].reason


@pytest.mark.parametrize(
    ("paths", "words"),
    [
        (["note.tex"], "Did you mean notes.tex"),
        (["missing/a.tar.gz"], "does not exist"),
        (["https://arxiv.org/abs/2504.01234"], "Download it"),
        ([], "Name a LaTeX file"),
    ],
)
def test_a_mistaken_path_is_refused_before_anything_is_read(write, monkeypatch, paths, words):
    monkeypatch.chdir(write({"notes.tex": ""}))
    check_sources(["notes.tex", ".", "claims", "owner/set", "s3://bucket/a.jsonl.gz"])
    with pytest.raises(UsageError, match=words):
        check_sources(paths)
