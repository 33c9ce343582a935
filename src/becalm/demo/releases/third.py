"""The code with the loop fixed."""

import becalm
from becalm.demo.releases.shop import add_to_quote, look_up_price


@becalm.agent(version="3")
async def pricer(items: list[str]) -> None:
    for position, item in enumerate(items):
        becalm.state().update(position=position)
        await add_to_quote(await look_up_price(item.strip().lower()))
