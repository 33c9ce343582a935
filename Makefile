# Each target sets up the virtual environment that it needs. Choose the interpreter with PYTHON=python3.12.
# Each is tried, because python3 may be too old and pyenv has a command for every version, active or not.
USABLE = $(shell for name in python3.11 python3.12 python3.13 python3; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
PYTHON ?= $(or $(USABLE),$(error becalm needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python))
# Many tests wait for processes, so twice as many run at once as there are cores, up to 8.
JOBS ?= $(shell $(PYTHON) -c 'import os; print(min(8, 2 * os.cpu_count()))')
PIP = -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint simulate soak bench fuzz

demo: .venv-demo/ready
	.venv-demo/bin/becalm demo $(FOLDER)

test: .venv/ready
	@# The tests start hundreds of processes, and PYTHONDONTWRITEBYTECODE would have each compile becalm anew.
	.venv/bin/python -m compileall -q src tests/support
	.venv/bin/pytest --numprocesses $(JOBS) --dist worksteal -rfEs $(TESTS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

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

.venv-demo/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python $(PIP) --editable .
	touch $@

.venv-bench/ready: pyproject.toml constraints.txt benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python $(PIP) --editable '.[postgres]' pytest --requirement benchmarks/peers/requirements.txt
	touch $@

.venv-fuzz/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-fuzz
	.venv-fuzz/bin/python $(PIP) --editable '.[ledger]' atheris==3.0.0
	touch $@

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) --editable '.[dev]'
	touch $@
