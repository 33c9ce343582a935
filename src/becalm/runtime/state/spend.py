"""What a call's present attempt has reserved and spent."""

from becalm.store.budgets.accounts import Reservation


class Spend:
    """Filled in by the budgets' check and by `becalm.spend`. Dollars are in picodollars."""

    reservation: Reservation | None = None
    estimate: int | None = None
    counted = False
    """Whether the call already counts against caps on calls."""
    usd: int | None = None
    tokens: int | None = None
    estimated = False
    unpriced = False
    """Its dollars are a guess, because nobody has said what it costs."""
    billed_as: str | None = None
    """What its spend is listed under, if not its name."""

    @property
    def reported(self) -> bool:
        return self.usd is not None or self.tokens is not None
