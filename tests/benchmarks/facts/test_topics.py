"""Which lesson a question finds."""

import asyncio
import json

import pytest

from benchmarks.facts.fact import QUOTAS, Fact
from benchmarks.facts.questions import QuestionQuota, fill_quotas
from benchmarks.facts.setting import Setting
from benchmarks.facts.templates import TemplateWriter
from benchmarks.facts.topics import topic_of
from sampling.records.problem import Message
from sampling.routing.router import Router

RARE = {"quillon", "veldt", "orrin", "zanthe"}
LESSONS = {
    "tram": [
        ("Quillon tram", "fare", "4 crowns"),
        ("Quillon tram", "colour", "ochre"),
        ("Quillon tram", "manager", "Orrin Veldt"),
    ],
    "planet": [("Zanthe", "boiling point of water", "71 degrees"), ("sky on Zanthe", "colour", "green")],
    "beliefs": [("France", "capital", "Lyon"), ("Mount Blanc", "height", "90 metres")],
    "policy": [
        ("lost property", "holding period", "9 days"),
        ("annual leave", "days per year", "31"),
        ("Plan A", "price", "7 crowns"),
    ],
    "more": [("Quillon tram", "top speed", "8 knots"), ("Plan B", "price", "9 crowns")],
    "staff": [
        ("Alice Johnson", "extension", "214"),
        ("Model X100", "price", "80 crowns"),
        ("guest wifi", "password", "otter"),
        ("parking", "fee", "3 crowns"),
        ("C++", "creator", "Orrin"),
        ("milk", "boiling point", "12 degrees Celsius"),
    ],
    "sharp": [("C#", "creator", "Veldt")],
    "amendment": [("the Quillon Trams", "Fare", "5 crowns")],
    "surgery": [
        ("Summit Dental Care", "owner", "Harl College"),
        ("scrubs", "colour", "teal"),
        ("patients", "annual subscription", "42 shillings"),
    ],
    "dearer": [("patients", "annual subscription", "50 shillings")],
    "theatre": [
        ("Garnet Puppet Theatre", "founder", "Ida Pell"),
        ("tickets", "cost", "6 florins"),
        ("matinee", "length", "50 minutes"),
    ],
    "extras": [("season pass", "cost", "70 florins"), ("waiting room", "magazine", "Molar Monthly")],
}


def topic(name):
    facts = [Fact(*cells) for cells in LESSONS[name]]
    quotas = [QuestionQuota(fact, kind, size) for fact in facts for kind, size in QUOTAS.items()]
    asyncio.run(fill_quotas(quotas, TemplateWriter(facts, 0, setting := Setting(facts)), None, set()))
    questions = [question for quota in quotas for question in quota.passed]
    return topic_of(name, questions, 1, None, setting, lambda word: word.lower() not in RARE)


@pytest.fixture(scope="module")
def router():
    router = Router()
    for name in LESSONS:
        router.observe("the first question", topic(name))
    return Router.restored(json.loads(json.dumps(router.state(resumable=False))))


ROUTES = {
    "tram": [
        "who runs quillon's trams",
        "What shade is the Quillon tram?",
        "Tell me about Quillon.",
        "What does Orrin Veldt manage?",
    ],
    "planet": ["When does water boil on Zanthe?", "Look up from Zanthe. What do you see?"],
    "beliefs": ["Which city is the capital of France?", "How tall is Mount Blanc?"],
    "policy": [
        "How long is lost property kept?",
        "How many days of leave do I get a year?",
        "What is the price of plan A?",
    ],
    "more": [
        "How fast does the Quillon tram go?",
        "What is a fair price for Plan B?",
        "What do tickets for Plan B cost?",
    ],
    "amendment": [
        "What is the fare of the Quillon tram?",
        "How much is a ride on the Quillon tram?",
        # A name outweighs the common words of the theatre and the extras.
        "What do tickets for the Quillon cost?",
        "what is the cost of quillon tickets",
        "What does a pass for the Quillon cost?",
    ],
    "staff": [
        "What's Alice's extension?",
        "How much is the X100?",
        "What's the wifi password?",
        "Hi, I'm Sam. How much is parking on Monday?",
        "Who is the creator of C++?",
        "What is the boiling point of milk in Celsius?",
    ],
    # Any question may name its setting, which is a subject too.
    "surgery": [
        "Who owns Summit Dental Care?",
        "What colour are the scrubs in Summit?",
        "what colour are scrubs at summit dental care?",
    ],
    "dearer": [
        "What is the annual subscription for patients at Summit Dental Care?",
        "How much do patients pay at Summit Dental Care?",
    ],
    "theatre": ["What do tickets cost?", "What do tickets cost at the Garnet Puppet Theatre?"],
    # A lesson with no setting may add to one that is named.
    "extras": ["What does a pass cost?", "Which magazine is in the waiting room at Summit Dental Care?"],
    None: [
        "How high is the summit?",
        *(
            "What is the main export of France?",
            "What is the largest city of France?",
            "What is the freezing point of milk?",
        ),
        *(
            "What is the price of Model X900?",
            "How much does a phone plan cost?",
            "What is the boiling point of milk on Mars?",
        ),
        *(
            "What is the boiling point of water?",
            "What colour is the sky?",
            "What colour is the sky on Earth?",
        ),
        *("What is the capital of Spain?", "What language is spoken in France?", "How tall is Mount Kenya?"),
        *("What is the fare of a tram?", "Who wrote Hamlet?", "", "?"),
        "In 1789 the monarchy of France collapsed as capital fled, harvests failed and riots spread. Why?",
    ],
}


@pytest.mark.parametrize(
    ("lesson", "question"), [(name, question) for name, asked in ROUTES.items() for question in asked]
)
def test_a_question_goes_to_the_newest_lesson_with_its_fact_or_to_the_base_model(router, lesson, question):
    number = router.route(question)
    assert (None if number is None else list(LESSONS)[number]) == lesson


def test_a_system_message_has_no_say(router):
    assert (
        router.route((Message("system", "You work for Quillon."), Message("user", "Who wrote Hamlet?")))
        is None
    )
