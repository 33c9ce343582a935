# Each target sets up the virtual environment that it needs. Choose the interpreter with PYTHON=python3.12.
PYTHON ?= $(firstword $(foreach name,python3.11 python3,$(shell command -v $(name))))
PIP = -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint bench

demo: .venv-demo/ready
	.venv-demo/bin/becalm demo $(FOLDER)

test: .venv/ready
	.venv/bin/pytest --numprocesses auto --dist worksteal -rfEs $(TESTS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/ready
	for name in throughput pausing journals console ledger; do .venv/bin/python benchmarks/$$name.py || exit; done

.venv-demo/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python $(PIP) --editable .
	touch $@

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) --editable '.[dev]'
	touch $@
