# Each target sets up the virtual environment that it needs. Choose the interpreter with PYTHON=python3.12.
SUPPORTED = 3.11 3.12 3.13 3.14
# Each is tried, because python3 may be too old and pyenv has a command for every version, active or not.
USABLE = $(shell for name in $(SUPPORTED:%=python%) python3; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
PYTHON ?= $(or $(USABLE),$(error becalm needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python))
# Many tests wait for processes, so twice as many run at once as there are cores, up to 8.
JOBS ?= $(shell $(PYTHON) -c 'import os; print(min(8, 2 * os.cpu_count()))')
PYTEST = pytest --numprocesses $(JOBS) --dist worksteal -rfEs
CORE = $(addprefix tests/,model journal rules store runtime fleet worker testing)

.PHONY: demo check test test-all lint simulate soak bench fuzz matrix docs reference

demo: .venv-demo/ready
	.venv-demo/bin/becalm demo $(FOLDER)

check: lint
	.venv/bin/$(PYTEST) $(CORE) -m 'not server and not slow'

test: .venv/ready .venv-oidc/ready
	.venv/bin/$(PYTEST) $(or $(TESTS),--sample)

test-all: .venv/ready .venv-oidc/ready
	.venv/bin/$(PYTEST)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# The core suite in other environments. `make matrix-3.14` runs one leg.
matrix: $(addprefix matrix-,$(SUPPORTED) uvloop lowest lowest-integrations)

LEG = $(CORE) -m 'not server'
# schemathesis needs newer libraries than the lowest.
matrix-lowest: LEG = $(CORE) $(addprefix tests/,cli ledger notify web) -k '(not postgres or engines) and not schemathesis'
matrix-lowest-integrations: LEG = tests/integrations
matrix-%: .venv-%/ready
	.venv-$*/bin/$(PYTEST) $(or $(TESTS),$(LEG))

# The manual as a site. A broken link fails the build.
docs: .venv-docs/ready build/mermaid/ready
	.venv-docs/bin/python docs/site_source.py
	.venv-docs/bin/zensical build --config-file build/docs/zensical.toml
	@echo "To read it: python3 -m http.server --bind 127.0.0.1 --directory build/docs/site"

# Rewrites the tables of the Fleet and HTTP references from the declared actions.
reference: .venv/ready
	PYTHONPATH=tests .venv/bin/python -m docs.generated

# The script that draws the diagrams is part of the site, so that reading it needs no other host.
build/mermaid/ready:
	mkdir -p $(@D)
	cd $(@D) && tar -xzf "$$(npm pack --silent mermaid@12.4.0)" package/dist/mermaid.min.js
	touch $@

# Faults among real processes, as in `make soak ARGS="--store sqlite --faults 200 --seed 7"`.
soak: .venv/ready
	PYTHONPATH=tests .venv/bin/python -m proof.soak $(ARGS)

# As in `make simulate ARGS="--seeds 0:100000 --jobs 2"`, or ARGS="--seed 17" for the trace of one.
simulate: .venv/ready
	PYTHONPATH=tests .venv/bin/python -m proof.sim $(ARGS)

# Beside the peers. Rewrites the table and the chart in docs/.
bench: .venv-bench/ready
	.venv-bench/bin/python benchmarks/comparison.py --write

# One of the other scripts in benchmarks/, as in `make bench-pausing`.
bench-%: .venv/ready
	.venv/bin/python benchmarks/$*.py $(ARGS)

# Guided by coverage, as in `make fuzz ARGS="receipts bundles --seconds 120"`.
fuzz: .venv-fuzz/ready
	PYTHONPATH=tests .venv-fuzz/bin/python -m fuzz $(ARGS)

# The environments. pip installs the demo's, as it would a user's, and uv. uv installs the rest, in far less time.
LISTS = pyproject.toml constraints.txt
PINNED = --constraint constraints.txt
PIP = $(PYTHON) -m venv $(@D) && $(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(PINNED)
UV = .venv-uv/bin/uv --quiet
VENV = $(UV) venv --clear $(@D) --python
INSTALL = $(UV) pip install --python $(@D) --compile-bytecode
SERVICES = postgres,temporal,notify,web,otel,ledger

.venv-uv/ready:
	$(PIP) uv
	touch $@

.venv-demo/ready: $(LISTS)
	$(PIP) --editable .
	touch $@

.venv/ready: $(LISTS) | .venv-uv/ready
	$(VENV) $(PYTHON) --seed
	$(INSTALL) $(PINNED) --editable '.[dev]'
	touch $@

.venv-bench/ready: $(LISTS) benchmarks/peers/requirements.txt | .venv-uv/ready
	$(VENV) $(PYTHON)
	$(INSTALL) $(PINNED) --editable '.[postgres]' pytest --requirement benchmarks/peers/requirements.txt
	touch $@

.venv-fuzz/ready: $(LISTS) | .venv-uv/ready
	$(VENV) $(PYTHON)
	$(INSTALL) $(PINNED) --editable '.[ledger]' atheris==3.0.0
	touch $@

# The provider that the tests sign in at. It does not work with the Authlib that becalm uses.
.venv-oidc/ready: | .venv-uv/ready
	$(VENV) $(PYTHON)
	$(INSTALL) oidc-provider-mock==0.3.4 authlib==1.6.12 flask==3.1.3 joserfc==1.8.0 uvicorn==0.58.0 werkzeug==3.1.9
	touch $@

.venv-docs/ready: constraints.txt | .venv-uv/ready
	$(VENV) $(PYTHON)
	$(INSTALL) $(PINNED) zensical
	touch $@

# uv looks for that Python on PATH, and otherwise downloads it.
$(SUPPORTED:%=.venv-%/ready): .venv-%/ready: $(LISTS) | .venv-uv/ready
	$(VENV) $*
	$(INSTALL) $(PINNED) --editable '.[$(SERVICES),test]'
	touch $@

# Every loop in every process of this environment is uvloop's.
.venv-uvloop/ready: $(LISTS) | .venv-uv/ready
	$(VENV) 3.11
	$(INSTALL) $(PINNED) --editable '.[$(SERVICES),test]'
	echo 'import uvloop; uvloop.install()' > $(@D)/lib/python3.11/site-packages/uvloop.pth
	touch $@

# becalm's own dependencies go in first, at their lowest versions. The tests' tools must then fit around those kept.
.venv-lowest/ready: EXTRAS = $(SERVICES)
.venv-lowest/ready: KEPT = .
.venv-lowest/ready: TOOLS = test
.venv-lowest-integrations/ready: EXTRAS = all
.venv-lowest-integrations/ready: KEPT = anthropic|claude|genai|langchain|langgraph|mcp|openai|pydantic-ai|smolagents
.venv-lowest-integrations/ready: TOOLS = dev
.venv-lowest/ready .venv-lowest-integrations/ready: $(LISTS) | .venv-uv/ready
	$(VENV) 3.11
	$(INSTALL) --resolution lowest-direct --editable '.[$(EXTRAS)]'
	$(UV) pip freeze --python $(@D) --exclude-editable | grep -E '$(KEPT)' > $(@D)/lowest.txt
	$(INSTALL) --constraint $(@D)/lowest.txt --editable '.[$(TOOLS)]'
	touch $@
