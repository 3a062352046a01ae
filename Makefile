PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Inspect AI needs older releases of boto3 than the other tests use.
INSPECT_VENV ?= build/inspect-venv
# OpenAI's Agents SDK pins older releases of E2B's SDKs than LangChain accepts.
E2B_CLIENTS := build/e2b-clients
E2B_old := 'openai-agents[e2b]==0.30.0'
E2B_new := 'smolagents[e2b]==1.26.0' langchain-e2b==0.0.6
E2B_js := e2b@2.62.1 @e2b/code-interpreter@2.9.1
NATIVE := pyproject.toml setup.py sandbin/_native/build.py $(wildcard csrc/*/*)
C_CHECK := -std=gnu11 -D_GNU_SOURCE=1 -O2 -Wall -Wextra -Werror -Icsrc/include
QUICK := tests/api/test_runs.py tests/api/test_stream.py tests/compat/test_piston.py \
    tests/engine/sandbox/test_layers.py tests/engine/execution/test_verdicts.py tests/http/test_parser.py tests/service \
    tests/shell/test_dialect.py tests/store tests/test_library.py tests/test_settings.py \
    tests/workspace/test_commands.py tests/workspace/test_files.py tests/agents/test_harnesses.py

.PHONY: run install test quick proofs integrations e2b-clients languages fuzz lint cross binary bench clean

run: install
	@exec $(BIN)/sandbin serve $(ARGS)

install: $(VENV)/.installed

test: $(VENV)/.extra-test
	$(BIN)/pytest --durations=15 $(ARGS)

# For everyday work: the main path of each area, in under two minutes.
quick: $(VENV)/.extra-test
	$(BIN)/pytest -q -x $(QUICK) $(ARGS)

proofs: $(VENV)/.extra-test
	$(BIN)/pytest tests/proofs $(ARGS)

integrations: $(INSPECT_VENV)/.installed $(VENV)/.extra-lint
	$(BIN)/mypy --python-executable $(INSPECT_VENV)/bin/python --follow-imports silent \
	    --cache-dir $(INSPECT_VENV)/mypy-cache sandbin/integrations/inspect_ai/*.py
	$(INSPECT_VENV)/bin/pytest tests/integrations $(ARGS)

# What tests/e2b_clients needs. Without it, `make test` skips those tests.
e2b-clients: $(foreach name,old new js,$(E2B_CLIENTS)/$(name)/.installed)

languages: $(VENV)/.extra-test
	$(BIN)/pytest tests/languages $(ARGS)

fuzz: $(VENV)/.extra-test
	$(BIN)/pip install --quiet atheris
	for target in parser submission; do $(BIN)/python -m tests.fuzz $$target -max_total_time=120 $(ARGS) || exit 1; done

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	for file in csrc/*/*.c; do \
	    $(CC) $(C_CHECK) -I"$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
	        $$(case $$file in csrc/bare/*) echo -ffreestanding;; esac) -c $$file -o /dev/null || exit 1; \
	done

# All but the files that need the Python headers of the target.
cross:
	mkdir -p build
	aarch64-linux-gnu-gcc $(C_CHECK) -o build/spawner-aarch64 $(filter-out csrc/bare/% csrc/guest/python_%.c csrc/init/program.c,$(wildcard csrc/*/*.c))

binary: $(VENV)/.extra-binary
	$(BIN)/python deploy/binary/build.py

bench: install binary
	$(BIN)/pip install --quiet --no-deps human-eval==1.0.3
	$(BIN)/pip install --quiet --editable '.[cluster]' agent-virtual-shell==0.1.0 asyncpg jupyter-client
	$(BIN)/python -m bench $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info sandbin/_native/*.so sandbin/_native/spawner sandbin/_native/init

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sandbin needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(INSPECT_VENV)/.installed: $(NATIVE) | $(VENV)/.installed
	$(BIN)/python -m venv $(INSPECT_VENV)
	$(INSPECT_VENV)/bin/pip install --quiet --editable '.[inspect]' pytest pytest-asyncio pytest-timeout
	@touch $@

$(E2B_CLIENTS)/js/.installed: Makefile
	npm install --silent --ignore-scripts --prefix $(@D) $(E2B_js)
	@touch $@

# These do not use $(VENV), so they can be made while it is.
$(E2B_CLIENTS)/%/.installed: Makefile
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile $(E2B_$*)
	@touch $@

$(VENV)/.extra-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
