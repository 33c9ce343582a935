"""The outside world of the quick-start agents."""

from support.world import did, die_once, lines


def reserve(city):
    did("tools", city)
    if city in lines("kill-in"):
        die_once(city)
    return f"a table in {city}"
