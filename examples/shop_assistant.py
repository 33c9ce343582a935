"""A shop assistant: a model takes the order, Stripe takes the money, and a person approves anything over $50.

    pip install 'becalm[openai]' stripe
    export OPENAI_API_KEY=... STRIPE_API_KEY=sk_test_...
    becalm init
    becalm budget set models --uses openai --usd 5 --per day
    becalm run examples/shop_assistant.py:shop_assistant --input '["cus_...", "Two desk lamps, please"]'
    becalm reviews
    becalm approve REVIEW
    becalm worker examples/shop_assistant.py --until-idle

Any OpenAI-compatible server will do: set OPENAI_BASE_URL and MODEL, and MODEL_PRICE="0.10,0.40" (dollars for a
million tokens in and out) if its price is not a published one. STRIPE_API_BASE points at a stand-in for Stripe.
"""

import os
from typing import Literal

import openai
import stripe
from pydantic import BaseModel, Field

import becalm
from becalm.integrations import Price
from becalm.integrations.openai import wrap

MODEL = os.environ.get("MODEL", "gpt-4o-mini")
CENTS = {"desk lamp": 39_00, "notebook": 6_50, "office chair": 189_00}
INSTRUCTIONS = f"You work in a shop that sells: {', '.join(CENTS)}. Be brief."


def prices() -> dict[str, Price]:
    tokens_in, _, tokens_out = os.environ.get("MODEL_PRICE", "").partition(",")
    return {MODEL: Price(input=tokens_in, output=tokens_out)} if tokens_in else {}


models = wrap(openai.AsyncOpenAI(), prices=prices(), uses="openai")
stripe.enable_telemetry = False
payments = stripe.StripeClient(
    os.environ["STRIPE_API_KEY"],
    base_addresses={"api": os.environ.get("STRIPE_API_BASE", stripe.DEFAULT_API_BASE)},
    max_network_retries=0,  # After a lost reply, becalm looks the charge up before it tries again.
)


class Order(BaseModel):
    item: Literal["desk lamp", "notebook", "office chair"]
    quantity: int = Field(ge=1, le=9)


def find_charge(key: str, customer: str) -> str:
    # A list is up to date. Stripe's search lags, and could miss a payment that was just made.
    for found in payments.v1.payment_intents.list({"customer": customer}).auto_paging_iter():
        if found.metadata.to_dict().get("becalm_key") == key and found.status in ("succeeded", "processing"):
            return found.id
    raise becalm.errors.NotHappened


@becalm.effect(
    uses="stripe",
    not_happened=(stripe.CardError, stripe.InvalidRequestError, stripe.AuthenticationError, stripe.RateLimitError),
    reconcile=find_charge,
    review=becalm.Review(when=lambda cents: cents > 50_00, summary=lambda what: what, editable=["cents"]),
)
def charge(customer: str, cents: int, what: str) -> str:
    key = becalm.idempotency_key()
    saved = payments.v1.payment_methods.list({"customer": customer, "type": "card"}).data
    if not saved:
        raise becalm.errors.NotHappened(f"{customer} has no saved card.")
    made = payments.v1.payment_intents.create(
        {
            "customer": customer,
            "payment_method": saved[0].id,
            "confirm": True,
            "off_session": True,  # A card that asks for the customer raises CardError.
            "amount": cents,
            "currency": "usd",
            "description": what,
            "metadata": {"becalm_key": key},
        },
        {"idempotency_key": key},
    )
    return made.id


@becalm.agent
async def shop_assistant(customer: str, request: str) -> dict[str, str | None]:
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": request}]
    taken = await models.chat.completions.parse(model=MODEL, messages=messages, response_format=Order, max_tokens=100)
    order = taken.choices[0].message.parsed
    if order is None:
        return {"receipt": None, "reply": taken.choices[0].message.refusal}
    what = becalm.state()["order"] = f"{order.quantity} x {order.item}"

    try:
        receipt = await charge(customer, CENTS[order.item] * order.quantity, what)
        news = f"The order for {what} is paid."
    except becalm.Rejected as rejected:
        receipt, news = None, f"The order for {what} was not approved: {rejected.reason}"
    except stripe.CardError:
        receipt, news = None, "The card was declined."

    messages.append({"role": "user", "content": f"{news} Tell the customer so in one sentence."})
    reply = await models.chat.completions.create(model=MODEL, messages=messages, max_tokens=60)
    return {"receipt": receipt, "reply": reply.choices[0].message.content}
