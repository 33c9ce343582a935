import httpx2
import pytest
from langchain_openai import ChatOpenAI

import becalm


@pytest.fixture
def model(server):
    # Each worker has an event loop of its own, which a kept connection would outlive.
    http = httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=0), trust_env=False)
    return ChatOpenAI(model="gpt-4o", base_url=f"{server.url}/v1", api_key="sk-for-tests", http_async_client=http)


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    @becalm.effect
    async def send(text):
        sent.append(text)
        return len(sent)

    return send
