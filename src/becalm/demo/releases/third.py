"""The code with the loop fixed."""

import becalm
from becalm.demo.releases.shop import look_up_price


@becalm.agent(version="3")
async def pricer(items: list[str]) -> int:
    total = 0
    for item in items:
        becalm.state().update(item=item, total=total)
        total += await look_up_price(item.strip().lower())
    return total
