"""Whether the output that a page shows is the output that was printed."""

import re

# A page that shows one of these may use it in a later command, which then gets the real one.
RANDOM = [
    r"\b(?:run|hold|review|worker|token|message)-[a-z2-7]{12}\b",
    r"\bbecalm-[0-9a-f]{40}\b",
    r"\+[0-9a-f]{8}\+[\w+/]{44}",
    r"\b[0-9a-f]{16}\b",
]
TIMES = [r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?", r"\b(?:\d+ m(?: \d+ s)?|\d+ ms|[\d.]+ s)\b"]
VARIES = re.compile("(" + "|".join(["…", *RANDOM, *TIMES]) + ")")
# Whether these lines are printed depends on how busy the machine is.
BY_CHANCE = re.compile(
    r"^(\d+ of \d+ (parked|resumed|checked)(, waiting for .*)?|Placed hold .*|.* blocks the event loop, .*)\n",
    re.MULTILINE,
)


def match(shown, printed):
    """None if they differ. Otherwise, the real value of each random one that is shown. `…` stands for any text."""
    pattern, random = "", []
    for place, part in enumerate(VARIES.split(_tidy(shown))):
        if place % 2 == 0:
            pattern += re.escape(part)
        elif part == "…":
            pattern += "(?s:.*)"
        elif kind := next((kind for kind in RANDOM if re.fullmatch(kind, part)), None):
            pattern += f"({kind})"
            random.append(part)
        else:
            pattern += next(kind for kind in TIMES if re.fullmatch(kind, part))
    found = re.fullmatch(pattern, _tidy(printed))
    return dict(zip(random, found.groups(), strict=True)) if found else None


def _tidy(text):
    """Without chance lines, and without padding, because the width of a column depends on what is in it."""
    return "\n".join(" ".join(line.split()) for line in BY_CHANCE.sub("", text).strip().splitlines())
