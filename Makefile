# Needs only Python 3.11 or later. Each target installs what it uses into .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable .
OLD_DEEPAGENTS := deepagents==0.7.6 langgraph==1.2.10 pytest pytest-asyncio pytest-timeout
MARATHON := tests/live/test_marathon.py::test_real_tool_calls_and_real_summaries_for_three_windows

# Many containers set this, and then every process that a test starts would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test oldest old-deepagents newest lint reference servers live live-marathon live-others bench constraints

demo: .venv/base
	$(BIN)/lg-compact demo

test: .venv/dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

# The same tests on the lowest versions that we claim. .ci/oldest lists them, with what is left out and why.
oldest: .venv/oldest/installed
	.venv/oldest/bin/pytest -q -n auto --maxprocesses 4 $$(grep -v '^#' .ci/oldest)

# deepagents stores deltas on releases of LangGraph where CompactionState does not.
old-deepagents: .venv/old-deepagents/installed
	.venv/old-deepagents/bin/pytest -q tests/production/test_adoption.py -k 'not plain_thread'

# A quick set on the newest release of everything, as a new user gets it. The dev group would hold some back.
newest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/newest
	$(BIN)/uv pip install --quiet --python .venv/newest/bin/python --upgrade --group oldest \
		--editable '.[openai,ollama,postgres,pydantic-ai,openai-agents,claude-agent-sdk]'
	.venv/newest/bin/pytest -q $$(grep -v '^#' .ci/newest)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/reference.py --check

reference: .venv/dev
	$(BIN)/python scripts/reference.py

# This needs micromamba.
servers: .venv/dev
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/servers

# The tests that need real servers, or Chromium. The marathon takes as long as all the others, so `make -j2` helps.
live: live-marathon live-others

live-marathon: servers
	$(BIN)/pytest -q -m live $(MARATHON)

live-others: servers
	$(BIN)/pytest -q -m live --deselect $(MARATHON) --durations 10

bench: .venv/dev
	$(BIN)/python -m bench

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt
	$(BIN)/uv pip compile --quiet pyproject.toml --extra openai --extra ollama --extra postgres --group oldest \
		--resolution lowest-direct --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints-oldest.txt
	printf '%s\n' $(OLD_DEEPAGENTS) | $(BIN)/uv pip compile --quiet pyproject.toml - --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints-old-deepagents.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/base: $(BIN)/uv pyproject.toml constraints.txt
	$(INSTALL)
	touch $@

.venv/dev: $(BIN)/uv pyproject.toml constraints.txt
	$(INSTALL) --requirements pyproject.toml --all-extras --group dev
	touch $@

.venv/%/installed: constraints-%.txt $(BIN)/uv pyproject.toml
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --requirements $< --editable .
	touch $@
