"""A chat page that comes through deploys, crashes and dropped connections. In this folder:

    pip install 'becalm[langgraph,web]' langchain langchain-openai langgraph-checkpoint-sqlite
    becalm init
    becalm worker agent.py &
    uvicorn app:app

Open http://127.0.0.1:8000. A refund waits for `becalm reviews` and `becalm approve REVIEW`, or for the console that
`becalm serve` opens. With OPENAI_API_KEY set for both programs a real model answers, and otherwise stand_in.py.
"""

import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from fastapi import Cookie, Depends, FastAPI, Request, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

import becalm

app, fleet = FastAPI(openapi_url=None), becalm.Fleet()


def conversation(visitor: Annotated[str, Cookie()]) -> str:
    """The visitor's run. Put your own sign-in here. The id is a hash, since operators see it."""
    return f"chat-{hashlib.sha256(visitor.encode()).hexdigest()[:24]}"


Run = Annotated[str, Depends(conversation)]


class Message(BaseModel):
    id: str = Field(pattern=r"^[a-z0-9-]{16,64}$")
    content: str = Field(min_length=1, max_length=4000)


@app.get("/")
def page(visitor: Annotated[str | None, Cookie()] = None) -> Response:
    response = FileResponse(Path(__file__).with_name("page.html"), headers={"cache-control": "no-cache"})
    response.set_cookie("visitor", visitor or secrets.token_urlsafe(), max_age=30 * 86_400, httponly=True)
    return response


@app.get("/model")
def model() -> dict[str, bool]:
    return {"real": bool(os.environ.get("OPENAI_API_KEY"))}


@app.get("/events")
async def events(run: Run, request: Request) -> Response:
    return await becalm.ag_ui_response(fleet, run, request)


@app.post("/messages", status_code=204)
def send(run: Run, message: Message) -> None:
    """The page may send a message again, and its id makes that harmless."""
    value = {"role": "user", **message.model_dump()}
    fleet.start_or_send("support", run, "message", value, id=message.id, input={"thread": run})


@app.post("/stop", status_code=204)
def stop(run: Run) -> None:
    with suppress(becalm.errors.NotFound):
        fleet.stop_turn(run)
