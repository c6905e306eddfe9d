"""Fills in an audit or review sheet of the sample project with generated grades, in place of a rater.

    python rate_sample.py audit.csv

It follows the rule that generated the sample's labels, without their noise. It is of no use on other data.
"""

import sys

import pandas as pd

DEPARTMENTS = (
    {"sofa", "desk", "chair", "bookshelf"},
    {"kettle", "toaster", "blender", "pan"},
    {"jacket", "sweater", "scarf", "shirt"},
)


def grade(query: str, title: str) -> str:
    *_, wanted_colour, wanted_kind = query.split()
    _brand, colour, kind, *accessory = title.lower().split()
    if kind != wanted_kind:
        return "Bad" if any({kind, wanted_kind} <= kinds for kinds in DEPARTMENTS) else "Embarrassing"
    if accessory:
        return "Okay"
    return "Excellent" if colour == wanted_colour else "Good"


if __name__ == "__main__":
    sheet = pd.read_csv(sys.argv[1], dtype=str)
    sheet["grade"] = list(map(grade, sheet["query"], sheet["title"]))
    sheet.to_csv(sys.argv[1], index=False)
