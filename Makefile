# Needs only Python 3.11 or later. Each target installs what it uses into .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable .

.PHONY: demo test oldest lint live bench constraints

demo: .venv/base
	$(BIN)/lg-compact demo

test: .venv/dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

# The same tests on the lowest versions that we claim. .ci/oldest lists them, with what is left out and why.
oldest: .venv/oldest/installed
	.venv/oldest/bin/pytest -q -n auto --maxprocesses 4 $$(grep -v '^#' .ci/oldest)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests that need real servers. Installing those needs micromamba, and the report's tests need Chromium.
live: .venv/dev
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/servers
	$(BIN)/pytest -q -m live --durations 10

bench: .venv/dev
	$(BIN)/python -m bench

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt
	$(BIN)/uv pip compile --quiet pyproject.toml --extra openai --extra ollama --extra postgres --group oldest \
		--resolution lowest-direct --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints-oldest.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/base: $(BIN)/uv pyproject.toml constraints.txt
	$(INSTALL)
	touch $@

.venv/dev: $(BIN)/uv pyproject.toml constraints.txt
	$(INSTALL) --requirements pyproject.toml --all-extras --group dev
	touch $@

.venv/oldest/installed: $(BIN)/uv pyproject.toml constraints-oldest.txt
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python --requirements constraints-oldest.txt --editable .
	touch $@
