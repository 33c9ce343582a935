"""Dollars, kept exactly as whole picodollars, because one token costs far less than a cent."""

import re
from decimal import ROUND_CEILING, Context, Decimal
from functools import lru_cache

from becalm.model.errors import BadInput
from becalm.model.names import brief

Usd = Decimal | float | int | str

MAX_DOLLARS = 10**12
_PLACES = 12
_PICO = Decimal("1e-12")
_AMOUNT = re.compile(r"\$?(-?(?:[0-9]{1,100}(?:\.[0-9]{0,100})?|\.[0-9]{1,100})(?:[eE][-+]?[0-9]{1,12})?)")
_ADVICE = "Write dollars with a decimal point and no commas, such as 5, 0.25 or 1500.00."


def picos(value: Usd, what: str = "amount") -> int:
    """Return an amount in 10^-12 dollars. Finer amounts round up, so spend is never understated."""
    return _picos(value, what) if type(value) not in (str, float, int) else _remembered(value, what)


def _picos(value: Usd, what: str) -> int:
    amount = _read(value, what)
    if not 0 <= amount <= MAX_DOLLARS:
        raise BadInput(f"The {what} {brief(value)} is not between 0 and {MAX_DOLLARS:,} dollars. {_ADVICE}")
    # A context of our own, because the application may have lowered the thread's precision.
    context = Context(prec=40, rounding=ROUND_CEILING, traps=[])
    return int(Decimal(amount).quantize(_PICO, context=context).scaleb(_PLACES, context))


# Every call under a budget reads its amounts, and mostly the same ones.
_remembered = lru_cache(maxsize=1024, typed=True)(_picos)


def _read(value: Usd, what: str) -> Decimal | int:
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if isinstance(value, Decimal) and value.is_finite():
        return value
    if isinstance(value, str | float) and (match := _AMOUNT.fullmatch(str(value).strip())):
        return Decimal(match[1])
    if isinstance(value, str) and "," in value:
        raise BadInput(f"The {what} {brief(value)} has a comma, which can be read two ways. {_ADVICE}")
    raise BadInput(f"The {what} {brief(value)} is not a number of dollars. {_ADVICE}")


def dollars(picos: int) -> Decimal:
    """Return the exact amount with two decimals, or more where it needs them.

    `str()` gives any Decimal below a millionth an exponent; `format(amount, "f")` never does.
    """
    whole, fraction = divmod(abs(picos), 10**_PLACES)
    decimals = f"{fraction:0{_PLACES}d}".rstrip("0").ljust(2, "0")
    return Decimal(f"{'-' if picos < 0 else ''}{whole}.{decimals}")


def show_usd(picos: int) -> str:
    """Show the exact amount, such as $5.00 or $0.000015."""
    return f"{'-' if picos < 0 else ''}${dollars(abs(picos)):f}"
