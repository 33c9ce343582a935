# One image for the workers and the console. From the repository's top: docker build -f examples/deploy/Dockerfile .
FROM python:3.13-slim
# For workspaces that start from a repository.
RUN apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /becalm/
COPY src /becalm/src
RUN pip install --no-cache-dir --constraint /becalm/constraints.txt "/becalm[postgres,web,oidc,notify,encryption,ledger]"

# Your agents go here.
WORKDIR /app
COPY examples/shopper.py agents.py

RUN useradd --create-home becalm && install -d -o becalm /state
USER becalm
# What shows that the store was restored is kept here, so give it a volume.
ENV XDG_STATE_HOME=/state PYTHONUNBUFFERED=1
# No shell in front of it, or SIGTERM never arrives.
ENTRYPOINT ["becalm"]
CMD ["worker", "agents.py"]
