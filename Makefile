PYTHON ?= python3
BIN := .venv/bin
CLIENTS := $(CURDIR)/../shared/clients

.PHONY: demo test test-floors clients lint docs install
.DELETE_ON_ERROR:

demo: .venv/installed
	$(BIN)/gateway serve --demo

install: .venv/installed

test: .venv/installed-dev tests/node/node_modules
	$(BIN)/pytest -q -n 2

# Other agent frameworks hold these two back, so the oldest that we allow must work.
test-floors: .venv/installed-dev
	$(BIN)/python -m pip install -q --no-deps --upgrade --target .venv/floors \
		$$(sed -nE 's/^ +"(httpx|websockets)>=([0-9.]+).*/\1==\2/p' pyproject.toml)
	PYTHONPATH=$(CURDIR)/.venv/floors $(BIN)/pytest -q -n 2 \
		tests/doors/test_native.py tests/upstream/test_transport.py tests/tools/test_http.py

# Real coding agents and frameworks over each upstream dialect, then the manual's lines for them.
clients: export GATEWAY_COMMAND := $(CURDIR)/$(BIN)/gateway
clients: .venv/installed
	$(CLIENTS)/run
	mkdir -p .venv/manual
	ln -sf $(CLIENTS)/package.json $(CLIENTS)/*.txt $(CURDIR)/tests/agents/clients.py .venv/manual
	CLIENTS_DIR=$(CURDIR)/.venv/manual $(CLIENTS)/run --upstream chat

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --exclude test_ examples/support_agent

docs: .venv/installed-dev
	$(BIN)/python -m tests.support.generated

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed. Name one, as in: make demo PYTHON=python3.13"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ .venv/installed

# Without npm, the tests that need these packages are skipped.
tests/node/node_modules: tests/node/package.json
	if command -v npm >/dev/null; then \
		cd tests/node && npm install --silent --no-package-lock --no-audit --no-fund && touch node_modules; \
	fi
