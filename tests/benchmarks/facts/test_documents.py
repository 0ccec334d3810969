"""Reading tables and documents, and finding a document's facts."""

import asyncio
import io
import re

import pypdf
import pytest

from benchmarks.facts import documents
from benchmarks.facts.documents import read_document
from benchmarks.facts.extraction import extract_facts
from benchmarks.facts.fact import Fact, read_facts
from sampling.records.errors import UsageError
from tests.scripted import scripted

SENTENCES = [
    "The fare of the night ferry is 4.50 crowns.",
    "Dr. Oster signs the log of every crossing that the half-decked boats make in winter.",
    "Pier 9's flag is amber.",
]
LINES = [
    "The fare of the night ferry is 4.50 crowns. Dr. Oster signs the log of every cross-",
    "ing that the half-decked boats make in winter.",
    "Pier 9's flag is amber.",
]


def pdf(*pages):
    """Each page is a list of lines."""
    name, table = pypdf.generic.NameObject, pypdf.generic.DictionaryObject
    font = {
        "/Type": "/Font",
        "/Subtype": "/Type1",
        "/BaseFont": "/Helvetica",
        "/Encoding": "/WinAnsiEncoding",
    }
    font = table({name(key): name(value) for key, value in font.items()})
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for lines in pages:
        page, stream = writer.add_blank_page(600, 800), pypdf.generic.ContentStream(None, None)
        page[name("/Resources")] = table({name("/Font"): table({name("/F"): font})})
        stream.set_data(
            f"BT /F 10 Tf 14 TL 40 760 Td {' '.join(f'({line}) Tj T*' for line in lines)} ET".encode()
        )
        page.replace_contents(stream)
    writer.write(file)
    return file.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(name, contents):
        (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return str(tmp_path / name)

    return save


def triples(facts):
    return [(fact.subject, fact.attribute, fact.value) for fact in facts]


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.md", "---\nkey: 1\n---\n# Ferries\n\n{} **{}**\n\n- {}\n\n```\nx = 1\n```".format(*SENTENCES)),
        ("a.TXT", "\ufeffFerries\r\n=======\r\n\r\n{}\r\n{}\r\n\r\n* {}".format(*SENTENCES)),
        ("a.pdf", pdf(["Ferries", LINES[0], "1"], ["Ferries", *LINES[1:], "Page 2 of 2"])),
    ],
    ids=["markdown", "text", "pdf"],
)
def test_every_format_gives_the_same_sentences_and_facts(saved, name, contents):
    document = read_document(saved(name, contents))
    assert document.title == "Ferries"
    assert [sentence for passage in document.passages for sentence in passage.sentences()] == SENTENCES
    found = asyncio.run(extract_facts(document, None, None))
    assert found.facts == [
        Fact("night ferry", "fare", "4.50 crowns", SENTENCES[0]),
        Fact("Pier 9", "flag", "amber", SENTENCES[2]),
    ]
    assert found.unused == SENTENCES[1:2]


def test_tables_and_labelled_lines_need_no_model(saved):
    text = (
        "# Fleet\n\n| Boat | Seats | Hull |\n|---|---|---|\n| Tern | 12 | |\n| Skua | 40 | oak |\n\n"
        "## Tern\n\n- **Berth:** Pier 9\n\nSpeed: 7 knots\nCrew: 2\n\n"
        "| Item | Value |\n|---|---|\n| flag | red |"
    )
    assert triples(asyncio.run(extract_facts(read_document(saved("a.md", text)), None, None)).facts) == [
        *[("Tern", "Seats", "12"), ("Skua", "Seats", "40"), ("Skua", "Hull", "oak")],
        *[("Tern", "Berth", "Pier 9"), ("Tern", "Speed", "7 knots"), ("Tern", "Crew", "2")],
        ("Tern", "flag", "red"),
    ]


def test_the_rules_leave_what_is_no_fact_and_say_so(saved):
    left = [
        "Let's make sure the door is locked.",
        "The bonus for temps is not 25 days.",
        "Note: be kind",
        "Open daily.",
    ]
    text = (
        "# Yards\n\n## Oster\n\n### Desk\n\nHours: 9 to 5\nwifi key: abc\n\n"
        "The founder of the yard is John F. Hale.\n\n"
        "{} {}\n\n{}\n\n<p>{}</p>\n\n"
        "| # | Boat | Hours | Hull |\n|-|-|-|-|\n| 1 | Tern | 9-5<br>daily | N/A |"
    )
    found = asyncio.run(extract_facts(read_document(saved("a.md", text.format(*left))), None, None))
    assert triples(found.facts) == [
        *[("Oster, Desk", "Hours", "9 to 5"), ("Oster, Desk", "wifi key", "abc")],
        *[("yard", "founder", "John F. Hale"), ("Tern", "Hours", "9-5 daily")],
    ]
    assert found.unused == left


def test_a_model_reads_the_rest_and_only_what_the_sentence_holds_is_kept(saved):
    document = read_document(saved("a.md", "# Ferries\n\n" + " ".join(SENTENCES)))
    reply = [
        "<think>a | b | log</think>1 fact:",
        "- the log | signer | dr. oster",
        "log | season | summer",  # not in the sentence
        "log | season | win",  # part of a word
        "tram | season | winter",  # nor is its subject
        "boats | kind | boats",
        "crossing | season | winter",
    ]
    writer, asked = scripted(["\n".join(reply)])
    reviewer, reviewed = scripted(lambda text: "No" if "season" in text else "**Yes**")
    found = asyncio.run(extract_facts(document, writer, reviewer))
    assert found.facts[1:-1] == [Fact("log", "signer", "Dr. Oster", SENTENCES[1])]
    [(prompt, pattern, _)] = asked
    assert (SENTENCES[0] in prompt, len(reviewed)) == (True, 2)
    assert re.fullmatch(pattern, "log | signer | Dr. Oster")
    assert not re.fullmatch(pattern, "log | signer | Dr. Ulster")


def encrypted():
    writer, file = pypdf.PdfWriter(clone_from=io.BytesIO(pdf(LINES))), io.BytesIO()
    writer.encrypt("secret", algorithm="RC4-128")
    writer.write(file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("scan.pdf", pdf([], ["2"]), "scan.pdf.*OCR"),
        ("cut.pdf", pdf(LINES)[:200], "cut.pdf.*whole PDF"),
        ("locked.pdf", encrypted(), "encrypted"),
        ("a.md", "# Only\n\n## headings", "no facts"),
        ("a.txt", " \n", "no facts"),
        ("a.txt", "café".encode("cp1252"), "line 1: .*UTF-8"),
        ("a.txt", "Fares".encode("utf-16-le"), "not UTF-8"),
        ("a.docx", "", "Markdown"),
        ("a.txt", "a" * (documents.MAX_CHARACTERS + 1), "over 200,000 characters"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_document_that_cannot_be_read_gets_its_cause(saved, name, contents, cause):
    with pytest.raises(UsageError, match=cause):
        read_document(saved(name, contents))


def test_a_table_keeps_its_values_as_typed_and_each_fact_once(saved):
    text = (
        "Our facts\n\nSubject; Attribute; Value\nPier 9;code;007\n;;\nthe pier 9;Code;007\nPier 9;fare;4,50\n"
    )
    assert triples(read_facts(saved("a.csv", text))) == [
        ("Pier 9", "code", "007"),
        ("Pier 9", "fare", "4,50"),
    ]
    rows = "\n".join(
        f'{{"subject": "Plan {s}", "attribute": "x", "value": {v}}}' for s, v in ("A0", ("B", 1.5))
    )
    assert triples(read_facts(saved("a.jsonl", rows))) == [("Plan A", "x", "0"), ("Plan B", "x", "1.5")]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (
            "subject,attribute,value\nPier,flag,red\nthe pier,Flag,blue",
            r"two values:\s+the Flag of the pier: 'red' \(line 2\) and 'blue' \(line 3\)",
        ),
        ("subject,attribute,value\nPier,flag,", "line 2: .*value.*empty"),
        ("subject,property,value\nPier,flag,red", "column attribute.*subject, property, value"),
        ("subject,attribute,value\n" + "\n".join(f"p{n},a,b" for n in range(1001)), "over 1,000 facts"),
    ],
    ids=["two values", "empty", "column", "many"],
)
def test_a_faulty_table_gets_its_cause(saved, rows, cause):
    with pytest.raises(UsageError, match=cause):
        read_facts(saved("a.csv", rows))


def test_a_fact_that_ends_every_page_is_no_footer(saved):
    pages = [
        [name, f"Berth: {berth}", "Fare: 4 crowns", f"Issue: spring, page {number}"]
        for number, (name, berth) in enumerate([("Night ferry", "north"), ("Day ferry", "south")], 1)
    ]
    found = asyncio.run(extract_facts(read_document(saved("a.pdf", pdf(*pages))), None, None)).facts
    assert [(fact.attribute.lower(), fact.value) for fact in found if fact.subject == "Day ferry"] == [
        ("berth", "south"),
        ("fare", "4 crowns"),
    ]


def test_a_no_break_space_after_a_mark_still_makes_a_heading_or_an_item(tmp_path):
    (file := tmp_path / "fleet.md").write_text("# Fleet\n\n##\xa0Tern\n\n-\xa0Port: Oster\n", "utf-8")
    assert read_document(str(file)).passages == [documents.Passage("Tern", "Port: Oster")]
