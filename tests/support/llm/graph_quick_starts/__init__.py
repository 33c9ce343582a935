"""Programs as LangGraph's and deepagents' users first write them, and a fork server that runs them."""

import runpy
import sys

import httpx2

from support.forks import serve
from support.world import did, die_once, lines


def main():
    import deepagents  # noqa: F401
    import langchain_openai  # noqa: F401
    import openai.resources  # noqa: F401

    import becalm.cli
    import becalm.integrations.langgraph

    job, send = serve(), httpx2.Client.send

    def send_or_die(*args, **kwargs):
        if len(lines("requests")) == job.get("die_before_request"):
            die_once("request")
        did("requests", "sent")
        return send(*args, **kwargs)

    httpx2.Client.send = send_or_die
    if "script" in job:
        runpy.run_path(job["script"], run_name="__main__")
    else:
        sys.argv = ["becalm", *job["command"]]
        becalm.cli.main()
