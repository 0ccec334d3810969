"""The six oracles, against the published worked examples and against slower ways to the same answers."""

import json
from collections import Counter
from itertools import accumulate, groupby, pairwise

import pytest

from benchmarks.skills.catalogue import SKILLS, examples, panel
from benchmarks.skills.procedures import compact_json


def lots(day, demand, *rows):
    named = [{"id": f"L{n}", "cold": bool(c), "expiry": e, "units": u} for n, (c, e, u) in enumerate(rows)]
    return {"delivery_day": day, "demand": demand, "lots": named}


def jobs(*rows):
    named = [{"id": f"J{n}", "duration": d, "priority": p, "release": r} for n, (d, p, r) in enumerate(rows)]
    return {"jobs": named}


def events(text):
    split = (event.split() for event in text.split(","))
    return {"events": [[kind, *map(int, amount)] for kind, *amount in split]}


def payload(*values):
    return {"payload": list(values)}


# fmt: off
WORKED = [
    ("meridian", events("refund 19, purchase 18, deposit 6, deposit 18, purchase 27, purchase 25, refund 9"),
     '{"accepted":1,"balance":18,"rejected":2,"reserve":2}'),
    ("meridian", events("purchase 29, deposit 37, purchase 25, purchase 24, refund 21"),
     '{"accepted":1,"balance":27,"rejected":2,"reserve":2}'),
    ("meridian", events("refund 12, deposit 4, refund 19, refund 31, refund 38, deposit 5, deposit 3, "
                        "deposit 22, deposit 30"),
     '{"accepted":0,"balance":160,"rejected":0,"reserve":0}'),
    ("oriel", payload(9, 3, 2, 13, 6, 13, 12, 12), "[15,13,8,14,12,8,10,7,7,2,8,15,13,3,2,8,1,5,1,5,9]"),
    ("oriel", payload(1, 10, 3, 1, 5, 4, 4), "[15,13,7,6,4,15,9,15,9,8,10,6,4,10,0,9,13,9,13,15,9]"),
    ("oriel", payload(10, 10, 12, 6, 1, 2, 10, 14, 0),
     "[15,13,9,15,9,15,9,15,9,15,9,1,5,15,13,3,6,4,7,7,15,9,15,9,3,15,13,5,1,1]"),
    ("oriel", payload(12, 1, 7, 9, 2, 9, 12), "[15,13,7,1,5,6,4,12,6,14,12,7,7,14,12,1,5,15,13]"),
    ("oriel", payload(0, 6, 1, 11, 7, 12, 3, 12), "[15,13,8,5,1,15,13,3,6,4,0,2,12,6,1,5,8,10,1,5,15,13]"),
    ("oriel", payload(12, 10, 10, 9, 7, 8, 10),
     "[15,13,7,1,5,15,9,15,9,15,9,15,9,14,12,12,6,13,9,15,9,15,9,15,13]"),
    ("oriel", payload(1, 8, 12, 0, 14, 0), "[15,13,6,6,4,13,9,1,5,5,1,3,15,13,5,1,15,13]"),
    ("oriel", payload(12, 10, 15, 8, 15, 7, 7, 2, 8),
     "[15,13,9,1,5,15,9,15,9,4,14,13,9,4,14,12,6,12,6,7,7,13,9,15,13]"),
    ("oriel", payload(11, 15, 10, 1, 2, 4, 12), "[15,13,7,0,2,4,14,15,9,15,9,6,4,7,7,9,13,1,5,1]"),
    ("oriel", payload(6, 8, 11, 6, 9, 11, 7, 10),
     "[15,13,8,15,13,3,13,9,0,2,15,13,3,14,12,0,2,12,6,15,9,15,9,15,9]"),
    ("oriel", payload(14, 8, 9, 1, 6, 7, 5, 6, 1),
     "[15,13,9,3,15,13,13,9,14,12,6,4,15,13,3,12,6,10,0,15,13,3,6,4,1]"),
    ("sable", events("ADD 3, BEGIN, BEGIN, BEGIN, ADD 4, CANCEL, CANCEL"),
     '{"completed":0,"errors":4,"pending":0,"state":"IDLE"}'),
    ("sable", events("ADD 1, BEGIN, COMMIT, ADD 4, CANCEL, CANCEL"),
     '{"completed":0,"errors":3,"pending":0,"state":"IDLE"}'),
    ("sable", events("BEGIN, ADD 5, COMMIT, COMMIT, ADD 4, ADD 5, ADD 5, BEGIN, COMMIT"),
     '{"completed":5,"errors":5,"pending":0,"state":"OPEN"}'),
    ("tessel", lots(4, 22, (1, 13, 12), (0, 3, 6), (1, 15, 12), (1, 10, 4), (0, 12, 12), (1, 25, 6),
                    (1, 1, 7), (1, 10, 10), (1, 25, 12)),
     '{"allocations":[["L3",4],["L7",10],["L0",8]],"charge":56,"unfilled":0}'),
    ("tessel", lots(9, 20, (0, 7, 8), (1, 3, 9), (1, 21, 7), (1, 12, 8), (1, 8, 7), (1, 3, 11), (1, 2, 12)),
     '{"allocations":[],"charge":0,"unfilled":20}'),
    ("tessel", lots(3, 34, (0, 24, 8), (1, 21, 2), (1, 23, 9), (1, 22, 7), (1, 1, 4), (1, 23, 9), (1, 7, 3),
                    (1, 9, 10)),
     '{"allocations":[["L6",3],["L7",10],["L1",2],["L3",7],["L2",9],["L5",3]],"charge":92,"unfilled":0}'),
    ("juniper", jobs((1, 3, 11), (5, 4, 12), (7, 1, 12), (5, 3, 8), (4, 3, 11), (1, 2, 14), (4, 3, 0),
                     (5, 2, 8)),
     '[["J6",0,4],["J3",8,13],["J1",15,20],["J0",22,23],["J4",25,29],["J5",31,32],["J7",34,39],'
     '["J2",41,48]]'),
    ("juniper", jobs((2, 4, 4), (6, 4, 14), (5, 3, 4), (1, 2, 2), (4, 4, 7), (4, 3, 4), (3, 1, 1)),
     '[["J6",1,4],["J0",6,8],["J4",10,14],["J1",16,22],["J5",24,28],["J2",30,35],["J3",37,38]]'),
    ("juniper", jobs((2, 3, 6), (2, 1, 5), (4, 1, 14), (7, 1, 14), (4, 1, 11), (7, 4, 4), (4, 4, 6),
                     (7, 1, 8), (6, 4, 5)),
     '[["J5",4,11],["J6",13,17],["J8",19,25],["J0",27,29],["J1",31,33],["J2",35,39],["J4",41,45],'
     '["J3",47,54],["J7",56,63]]'),
    ("bracken", {"closed": [[1, 2], [-8, 0], [32, 36], [40, 49]],
                 "open": [[-2, 3], [-10, -1], [30, 40], [18, 20]]},
     "[[-10,-8],[0,1],[2,3],[18,20],[30,32],[36,40]]"),
    ("bracken", {"closed": [[9, 11], [-9, -4], [-1, 7], [21, 23]], "open": [[23, 24], [32, 38], [9, 11]]},
     "[[23,24],[32,38]]"),
    ("bracken", {"closed": [[37, 38], [-8, -4], [20, 23]], "open": [[-9, -1], [24, 25], [36, 45], [-6, 0]]},
     "[[-9,-8],[-4,0],[24,25],[36,37],[38,45]]"),
]
# fmt: on


@pytest.mark.parametrize(("name", "fields", "target"), WORKED)
def test_an_oracle_gives_the_published_target(name, fields, target):
    assert compact_json(SKILLS[name].source.solve(**fields)) == target


# Each of these works a unit at a time or from a table, and adds to `seen` the branches that it takes.


def meridian(seen, events):
    coins, debts, outcomes = [], [], []
    for kind, amount in events:
        if kind == "purchase":
            outcomes.append(len(coins[amount + 2 :]) > 0)
            seen.add(
                "accepted" if outcomes[-1] else "short by the fee" if coins[amount - 1 :] else "rejected"
            )
            coins, debts = (coins[amount + 3 :], debts) if outcomes[-1] else (coins, [*debts, 1, 1])
        elif kind == "refund":
            seen.add("refund")
            coins += [1 for _ in range(1, amount)]
        else:
            seen.add("repays" if debts else "deposit")
            for _ in range(amount):
                debts.pop() if debts else coins.append(1)
    counts = {"accepted": outcomes.count(True), "rejected": outcomes.count(False)}
    return {"balance": len(coins), "reserve": len(debts), **counts}


def oriel(seen, payload):
    digits = "0123456789abcdef"
    body = "".join("56789abcdef01234"[value] + "147ad0369cf258be"[value] for value in payload)
    checksum = f"{sum(accumulate(reversed(payload))):x}"[-1]
    seen.update(f"escaped {digit}" for digit in "bf" if digit in body)
    seen.add("escaped checksum" if checksum in "bf" else "plain checksum")
    packet = f"b{digits[len(payload)]}{body}{checksum}".replace("f", "f9").replace("b", "fd")
    return [digits.index(digit) for digit in packet]


def sable(seen, events):
    held, committed, errors = None, [], 0  # nothing is held while idle
    for kind, *amount in events:
        allowed = {"BEGIN": []} if held is None else {"ADD": held + amount, "CANCEL": None}
        if held is not None and sum(held) > 4:
            allowed["COMMIT"] = None
        seen.add(f"{kind} {'taken' if kind in allowed else 'idle' if held is None else 'refused'}")
        if kind == "COMMIT" and kind in allowed:
            committed += held
        held, errors = allowed.get(kind, held), errors + (kind not in allowed)
    state = "IDLE" if held is None else "OPEN"
    return {"state": state, "pending": sum(held or []), "completed": sum(committed), "errors": errors}


def tessel(seen, delivery_day, demand, lots):
    seen.update("warm" for lot in lots if not lot["cold"])
    seen.update({2: "a day short", 3: "just in date"}.get(lot["expiry"] - delivery_day, "") for lot in lots)
    shelf = [
        (day, lot["id"])
        for day in range(delivery_day + 3, 99)
        for lot in lots
        for _ in range(lot["units"] * lot["cold"] * (lot["expiry"] == day))
    ]
    if len(shelf) < demand:
        seen.add("cancelled")
        return {"allocations": [], "charge": 0, "unfilled": demand}
    taken = Counter(shelf[:demand])
    seen.add("part of a lot" if taken.keys() & shelf[demand:] else "whole lots")
    seen.update("tie" for a, b in pairwise(taken) if a[0] == b[0])
    allocations = [[name, units] for (_, name), units in taken.items()]
    return {"allocations": allocations, "charge": sum(4 + 2 * n for n in taken.values()), "unfilled": 0}


def juniper(seen, jobs):
    schedule = []
    for tick in range(200):
        if len(schedule) == len(jobs) or (schedule and tick < schedule[-1][2] + 2):
            continue
        ready = [job for job in jobs if job["release"] <= tick and all(job["id"] != s[0] for s in schedule)]
        if not ready:
            seen.add("waits between jobs" if schedule else "waits at first")
            continue
        urgent = [job for job in ready if all(job["priority"] >= other["priority"] for other in ready)]
        short = [job for job in urgent if all(job["duration"] <= other["duration"] for other in urgent)]
        seen.add("by id" if short[1:] else "by duration" if urgent[1:] else "by priority")
        schedule.append([short[0]["id"], tick, tick + short[0]["duration"]])
    return schedule


def bracken(seen, open, closed):
    def points(intervals):
        return {point for start, end in intervals for point in range(start, end)}

    left = points(open) - points(closed)
    runs = [list(run) for inside, run in groupby(range(-20, 60), left.__contains__) if inside]
    for hours in (points([interval]) for interval in open):
        touched = sum(bool(hours.intersection(run)) for run in runs)
        seen.add("whole" if hours <= left else ["removed", "trimmed", "split"][min(touched, 2)])
    seen.update("touching" for _, end in open for start, _ in open if start == end)
    seen.update(["overlapping"] * (len(points(open)) < sum(end - start for start, end in open)))
    return [[run[0], run[-1] + 1] for run in runs]


BRANCHES = {meridian: 6, oriel: 4, sable: 9, tessel: 7, juniper: 5, bracken: 6}


@pytest.mark.parametrize("slow", BRANCHES)
def test_golds_agree_with_brute_force_and_take_every_branch_often(slow):
    problems = [*panel(slow.__name__), *examples(slow.__name__, 775, seed=3)]
    taken = Counter()
    for problem in problems:
        fields, seen = json.loads(problem.prompt.splitlines()[1].removeprefix("Input: ")), set()
        assert slow(seen, **fields) == json.loads(problem.gold)
        taken.update(seen - {""})
    assert len(taken) == BRANCHES[slow], taken
    assert min(taken.values()) >= 0.05 * len(problems), taken


@pytest.mark.parametrize("name", [slow.__name__ for slow in BRANCHES])
def test_no_constant_answer_gets_a_twentieth_of_a_panel(name):
    assert max(Counter(problem.gold for problem in panel(name)).values()) < 225 / 20
