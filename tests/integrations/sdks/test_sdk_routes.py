"""Each of the SDKs' requests is a call of the right kind, reaches the server as it was signed, and is charged."""

import json
import re
from decimal import Decimal
from hashlib import sha256

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from openai.providers import bedrock
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from support.files import stored_bytes
from support.llm.requests import Asker
from support.llm.rig import RUN
from support.llm.server import Fault, answer, script
from support.llm.wires import TOKENS, Answer, Responses

import becalm
from becalm import sync
from becalm.integrations import langgraph, openai_agents
from becalm.integrations import pydantic_ai as becalm_pydantic_ai
from becalm.integrations.anthropic import wrap as wrap_anthropic
from becalm.integrations.openai import wrap

KEY = "sk-for-tests"
ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": script()}]}
AWS_ID, AWS_SECRET, REGION = "AKIDEXAMPLE", "not-a-secret", "us-east-1"
FAILED = (500, {"error": {"message": "Something went wrong."}})


@pytest.fixture
def deploy(fleet, url, server):
    """Work the run with this code. It is given wrapped clients of OpenAI's and Anthropic's, as many as it takes."""

    def run(code, status="done", base="/v1"):
        async def with_clients():
            gpt = wrap(openai.AsyncOpenAI(base_url=server.url + base, api_key=KEY))
            claude = wrap_anthropic(anthropic.AsyncAnthropic(base_url=server.url, api_key=KEY))
            async with gpt, claude:
                result = await code(*(gpt, claude)[: code.__code__.co_argcount])
            return result if isinstance(result, str) else None

        return Asker(fleet, url, server, "openai", "chat").deploy(with_clients, status)

    return run


def new_batch(gpt, file="file-1"):
    return gpt.batches.create(input_file_id=file, endpoint="/v1/chat/completions", completion_window="24h")


@pytest.mark.parametrize(
    ("base", "path", "code"),
    [
        ("/v1", "/v1/audio/voices", lambda gpt: gpt.post("/audio/voices", body={"name": "Ada"}, cast_to=object)),
        ("/search/v1", "/search/v1/batches", lambda gpt: new_batch(gpt)),
        ("/v1", "/v1/jobs/completions", lambda gpt: gpt.post("/jobs/completions", body=ASK, cast_to=object)),
    ],
    ids=["a voice", "a base URL with /search", "an unknown route"],
)
def test_a_request_that_may_change_something_is_not_sent_again_after_a_500(deploy, server, base, path, code):
    server.replies[path] = [FAILED]
    deploy(code, "in_doubt", base)
    assert server.others == [f"POST {path}"]


def test_a_request_that_changes_nothing_is_sent_again_after_a_500(deploy, server):
    server.replies["/v1/moderations"] = [FAILED]
    deploy(lambda gpt: gpt.moderations.create(input="Hello"))
    assert server.others == ["POST /v1/moderations"] * 2


def test_anthropics_uploads_are_effects_and_its_reads_are_steps(deploy, server):
    async def code(gpt, claude):
        await claude.models.list()
        await claude.beta.files.upload(file=("a.txt", b"a"))

    server.replies["/v1/models"], server.replies["/v1/files"] = [FAILED], [FAILED]
    deploy(code, "in_doubt")
    assert [each.partition("?")[0] for each in server.others] == ["GET /v1/models"] * 2 + ["POST /v1/files"]


@pytest.mark.parametrize(
    "code",
    [lambda gpt: gpt.files.delete("f"), lambda _, claude: claude.messages.batches.delete("b")],
    ids=["openai", "anthropic"],
)
def test_a_deletion_is_an_effect(deploy, code):
    assert [call.kind for call in deploy(code).timeline] == ["effect"]


def test_a_model_call_is_known_under_another_base_url_and_on_azure(deploy, server):
    async def code(gpt):
        await gpt.with_options(base_url=f"{server.url}/v1").chat.completions.create(**ASK)
        for deployment in (None, "mine"):
            where = {"azure_endpoint": server.url, "azure_deployment": deployment, "api_version": "1", "api_key": KEY}
            async with wrap(openai.AsyncAzureOpenAI(**where)) as azure:
                await azure.chat.completions.create(**ASK)
                await azure.responses.create(model="gpt-4o", input=script())

    run = deploy(code, base="/elsewhere")
    assert ([call.name for call in run.timeline], run.tokens) == (["model"] * 5, 5 * TOKENS)


async def by_the_sdk(client):
    return (await wrap(client).responses.create(model="gpt-4o", input=script(), conversation="conv_1")).output_text


async def by_the_agents_sdk(client):
    agent = openai_agents.wrap(agents.Agent("assistant", model=agents.OpenAIResponsesModel("gpt-4o", client)))
    return (await agents.Runner.run(agent, script(), conversation_id="conv_1")).final_output


async def by_pydantic_ai(client):
    model = OpenAIResponsesModel("gpt-4o", provider=OpenAIProvider(openai_client=client))
    agent = becalm_pydantic_ai.wrap(pydantic_ai.Agent(model, model_settings={"openai_conversation_id": "conv_1"}))
    return (await agent.run(script())).output


async def by_langchain(client):
    model = ChatOpenAI(model="gpt-4o", base_url=str(client.base_url), api_key=KEY, use_responses_api=True)
    return str((await langgraph.wrap(model).ainvoke(script(), conversation="conv_1")).text)


@pytest.fixture(params=[by_the_sdk, by_the_agents_sdk, by_pydantic_ai, by_langchain])
def converse(request, server):
    async def code():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client:
            return await request.param(client)

    return code


@pytest.mark.parametrize("fault", [Fault(status=500), Fault(hang_up=True)], ids=["a 500", "no answer"])
def test_adding_to_a_conversation_on_the_server_is_an_effect(deploy, fleet, server, converse, fault):
    server.faults[0] = [fault]
    deploy(converse, "in_doubt")
    assert server.turns() == [0]
    fleet.resolve(RUN, happened=False)
    assert (deploy(converse).result, server.turns()) == (answer(), [0, 0])


def test_a_refused_addition_to_a_conversation_leaves_no_doubt(deploy, server, converse):
    server.faults[0] = [Fault(status=429), Fault(status=400)]
    assert "400" in deploy(converse, "failed").error
    assert server.turns() == [0, 0]


@pytest.mark.parametrize("happened", [False, True])
def test_a_cut_stream_that_adds_to_a_conversation_is_in_doubt(deploy, fleet, server, happened):
    async def code(gpt):
        async for event in await gpt.responses.create(model="gpt-4o", input=script(), conversation="c", stream=True):
            last = event
        return last.response.output_text

    server.faults[0] = [Fault(mid_stream=lambda: True)]
    deploy(code, "in_doubt")
    given = {"result": Responses().whole(Answer("gpt-4o", [answer()], []))} if happened else {}
    fleet.resolve(RUN, happened=happened, **given)
    assert (deploy(code).result, len(server.requests)) == (answer(), 1 if happened else 2)


def is_signed(method, path, headers, content):
    service, names, signature = re.search(
        r"/([\w-]+)/aws4_request, SignedHeaders=(\S+), Signature=(\w+)", headers["authorization"]
    ).groups()
    signed = {name: headers[name] for name in names.split(";") if name in headers}
    request = AWSRequest(method, f"http://{headers['host']}{path}", headers=signed, data=content)
    request.context["timestamp"] = headers["x-amz-date"]
    auth = SigV4Auth(Credentials(AWS_ID, AWS_SECRET), service, REGION)
    intact = headers.get("x-amz-content-sha256") in (None, sha256(content).hexdigest())
    return intact and signature == auth.signature(
        auth.string_to_sign(request, auth.canonical_request(request)), request
    )


@pytest.mark.parametrize("how", ["whole", "streamed", "sync"])
@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_a_signed_request_reaches_the_server_as_it_was_signed(deploy, server, monkeypatch, tmp_path, sdk, how):
    stream, prefix = how != "whole", "" if how == "sync" else "Async"
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    if sdk == "openai":
        keys = {"access_key_id": AWS_ID, "secret_access_key": AWS_SECRET, "region": REGION}
        client = wrap(getattr(openai, f"{prefix}OpenAI")(provider=bedrock(base_url=f"{server.url}/v1", **keys)))
    else:
        keys = {"aws_access_key": AWS_ID, "aws_secret_key": AWS_SECRET, "aws_region": REGION}
        kind = getattr(anthropic, f"{prefix}AnthropicAWS")
        client = wrap_anthropic(kind(base_url=server.url, workspace_id="w", **keys))
    create = client.chat.completions.create if sdk == "openai" else client.messages.create

    async def code():
        if how == "sync":
            return await sync.in_thread(lambda: len(list(create(**ASK, max_tokens=50, stream=True))))
        async with client:
            response = await create(**ASK, max_tokens=50, stream=stream)
            return [chunk async for chunk in response] if stream else None

    server.admits, server.faults[0] = is_signed, [Fault(status=500)]
    run = deploy(code)
    assert (server.turns(), run.tokens, run.spend["model gpt-4o"].estimated) == ([0, 0], TOKENS, 0)


def test_a_credential_in_a_body_is_not_stored_even_if_the_server_repeats_it(deploy, server, tmp_path):
    path, token = "/vaults/v1/credentials", "a-token-for-the-vault"
    body = {"name": "Tickets", "auth": {"type": "static_bearer", "token": token}}

    async def code(gpt, claude):
        await claude.post(f"/v1{path}", body=body | {"env": {"CRM": f"another-{token}"}}, cast_to=object)
        await gpt.post(path, body=body, cast_to=object)

    server.replies[f"/v1{path}"] = [(200, {"id": "c1"}), (400, {"error": {"message": f"{token} has expired."}})]
    assert "has expired" in deploy(code, "failed").error
    assert (b"Tickets" in stored_bytes(tmp_path), token.encode() in stored_bytes(tmp_path)) == (True, False)


def test_another_body_is_another_request(deploy, fleet, server):
    def storing(value):
        async def code(gpt):
            await gpt.post("/vaults/v1/credentials", body={"token": value}, cast_to=object)
            await becalm.receive("go")

        return code

    deploy(storing("one"), "waiting")
    fleet.send(RUN, "go", None)
    deploy(storing("two"), "refused")
    assert len(server.others) == 1


def test_an_error_in_a_stream_is_found_by_retry_although_the_agent_has_made_calls_since(deploy, fleet, server):
    async def code(gpt):
        try:
            return "".join([str(chunk) async for chunk in await gpt.chat.completions.create(**ASK, stream=True)])
        finally:
            await becalm.now()

    server.faults[0] = [Fault(error_event=True)]
    assert "APIError: Overloaded" in deploy(code, "failed").error
    fleet.retry(RUN)
    deploy(code)
    assert server.turns() == [0, 0]


async def a_batch_from_a_file(gpt):
    line = json.dumps({"custom_id": "1", "body": {"model": "gpt-4o", "max_tokens": 100_000}})
    uploaded = await gpt.files.create(file=("batch.jsonl", f"{line}\n{line}\n".encode()), purpose="batch")
    await new_batch(gpt, uploaded.id)


DRAWN = {"input_tokens": 0, "output_tokens": 5000, "input_tokens_details": {"text_tokens": 0, "image_tokens": 0}}
SOUND = ("a.mp3", b"\x00\xff" * 120_000)
CLAUDES_BATCH = [{"custom_id": "1", "params": {"model": "claude-haiku-4-5", "max_tokens": 400_000, "messages": []}}]
BILLED = {
    # The path, its reply, the code, the dollars to the cent, and whether they are an estimate.
    "an image": (
        "/images/generations", {"usage": DRAWN}, lambda gpt: gpt.images.generate(model="gpt-image-1", prompt="A lamp"),
        "0.20", False,
    ),
    "a streamed image": (
        "/images/generations", f"data: {json.dumps({'type': 'image_generation.completed', 'usage': DRAWN})}\n\n",
        lambda gpt: gpt.images.generate(model="gpt-image-1", prompt="A lamp", stream=True), "0.20", False,
    ),
    "images with no usage": (
        "/images/generations", {}, lambda gpt: gpt.images.generate(model="dall-e-2", prompt="A lamp", n=2),
        "0.50", True,
    ),
    "speech": (
        "/audio/speech", {}, lambda gpt: gpt.audio.speech.create(model="tts-1", voice="alloy", input="a " * 2000),
        "0.06", True,
    ),
    "a transcript": (
        "/audio/transcriptions", {"text": "", "usage": {"type": "duration", "seconds": 600}},
        lambda gpt: gpt.audio.transcriptions.create(model="whisper-1", file=SOUND), "0.06", False,
    ),
    "a translation": (
        "/audio/translations", {"text": ""}, lambda gpt: gpt.audio.translations.create(model="whisper-1", file=SOUND),
        "0.01", True,
    ),
    "a video": ("/videos", {}, lambda gpt: gpt.post("/videos", body={"seconds": "4"}, cast_to=object), "2.00", True),
    "a batch": ("/batches", {}, a_batch_from_a_file, "1.00", True),
    "a batch from an unknown file": ("/batches", {}, lambda gpt: new_batch(gpt), "1.00", True),
    "a batch of Anthropic's": (
        "/messages/batches", {}, lambda gpt, claude: claude.messages.batches.create(requests=CLAUDES_BATCH),
        "1.00", True,
    ),
    "a job": (
        "/fine_tuning/jobs", {}, lambda gpt: gpt.fine_tuning.jobs.create(model="gpt-4o", training_file="f"),
        "1.00", True,
    ),
    "embeddings": (
        "/embeddings", {"data": [{"embedding": [1.0]}], "usage": {"prompt_tokens": 1_000_000}},
        lambda gpt: gpt.embeddings.create(model="text-embedding-3-small", input="A lamp"), "0.02", False,
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", BILLED)
def test_whatever_is_billed_is_charged(deploy, fleet, server, case):
    path, reply, code, usd, estimated = BILLED[case]
    fleet.set_budget("models", all=True, usd=100)
    server.replies[f"/v1{path}"] = [(200, reply)]
    run = deploy(code)
    assert (round(run.usd, 2), any(each.estimated for each in run.spend.values())) == (Decimal(usd), estimated)


def test_a_batch_is_not_started_without_room_for_what_its_file_asks(deploy, fleet, server):
    fleet.set_budget("models", all=True, tokens=150_000)
    deploy(a_batch_from_a_file, "paused")
    assert server.others == ["POST /v1/files"]
    fleet.set_budget("models", all=True, tokens=250_000)
    assert 200_000 < deploy(a_batch_from_a_file).tokens < 201_000


def test_a_background_response_is_charged_for_all_the_output_that_it_may_have(deploy, server):
    server.faults[0] = [Fault(fields={"status": "queued", "usage": None})]
    run = deploy(
        lambda gpt: gpt.responses.create(model="gpt-4o", input=script(), background=True, max_output_tokens=9000)
    )
    assert (round(run.usd, 2), run.spend["model gpt-4o"].estimated, run.timeline[0].kind) == (
        Decimal("0.09"),
        1,
        "effect",
    )


def test_no_fault_in_pricing_loses_an_answer(deploy, fleet, monkeypatch):
    async def code(gpt):
        return (await gpt.chat.completions.create(**ASK)).choices[0].message.content

    monkeypatch.setattr("genai_prices.types.ModelPrice.calc_price", lambda *_: 1 / 0)
    fleet.set_budget("models", all=True, usd=100)
    run = deploy(code)
    assert (run.result, run.usd > 0, run.spend["model gpt-4o"].estimated) == (answer(), True, 1)


@pytest.mark.parametrize("how", ["whole", "streamed", "without the SDK"])
def test_one_hour_cache_writes_and_searches_are_charged_through_langchain(deploy, server, how):
    written = {"ephemeral_1h_input_tokens": 500_000, "ephemeral_5m_input_tokens": 0}
    usage = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 500_000, "cache_creation": written}
    usage["server_tool_use"] = {"web_search_requests": 10, "web_fetch_requests": 0}
    server.faults[0] = [Fault(fields={"usage": usage})]

    async def code():
        model = ChatAnthropic(model="claude-haiku-4-5", base_url=server.url, api_key=KEY, max_tokens=50)
        if how == "without the SDK":
            said = AIMessage("Hello", response_metadata={"usage": usage, "model_name": "claude-haiku-4-5"})
            model = GenericFakeChatModel(messages=iter([said]))
        model = langgraph.wrap(model)
        return (
            [chunk async for chunk in model.astream(script())] if how == "streamed" else await model.ainvoke(script())
        )

    assert deploy(code).usd == Decimal("1.1")
