"""localstripe on loopback. It ignores idempotency keys, so only a look-up can keep a charge from being repeated."""

import asyncio
import threading
import warnings
from contextlib import contextmanager

from aiohttp import web

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from localstripe import resources, server

KEY = "sk_test_local"


# Stripe's payment intents have a description, and can be listed by customer. localstripe's lack both.
_new_intent = resources.PaymentIntent.__init__
resources.PaymentIntent.__init__ = lambda self, description=None, **fields: _new_intent(self, **fields)


async def _list_intents(request):
    found = resources.PaymentIntent._api_list_all(request.path)
    found._list = [each for each in found._list if each.customer == request.query["customer"]]
    return server.json_response(found._export())


@contextmanager
def serving_stripe(after_charge=lambda: None):
    """Yields its URL. `after_charge` is called once a charge is made, before the reply is sent."""

    @web.middleware
    async def tell(request, handler):
        response = await handler(request)
        if (request.method, request.path) in (("POST", "/v1/charges"), ("POST", "/v1/payment_intents")):
            after_charge()
        return response

    resources.Store.dump_to_disk = lambda self: None  # It would write to a fixed path.
    app = web.Application(middlewares=[tell, *server.app.middlewares])
    for route in server.app.router.routes():
        lists_intents = (route.method, route.resource.canonical) == ("GET", "/v1/payment_intents")
        app.router.add_route(route.method, route.resource.canonical, _list_intents if lists_intents else route.handler)
    loop, runner = asyncio.new_event_loop(), web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()


def customer_with_a_card(client):
    card = {"number": "4242424242424242", "exp_month": "12", "exp_year": "2040", "cvc": "123"}
    return client.v1.customers.create({"source": client.v1.tokens.create({"card": card}).id}).id


def customer_with_a_saved_card(client):
    card = {"number": "4242424242424242", "exp_month": "12", "exp_year": "2040", "cvc": "123"}
    customer, method = client.v1.customers.create(), client.v1.payment_methods.create({"type": "card", "card": card})
    client.v1.payment_methods.attach(method.id, {"customer": customer.id})
    return customer.id
