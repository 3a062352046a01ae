PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Inspect AI needs older releases of boto3 than the other tests use.
INSPECT_VENV ?= build/inspect-venv
NATIVE := pyproject.toml setup.py sandbin/_native/build.py $(wildcard csrc/*/*)
C_CHECK := -std=gnu11 -D_GNU_SOURCE=1 -O2 -Wall -Wextra -Werror -Icsrc/include
QUICK := tests/api/test_runs.py tests/api/test_stream.py tests/compat/test_piston.py \
    tests/engine/sandbox/test_layers.py tests/engine/execution/test_verdicts.py tests/http/test_parser.py tests/service \
    tests/shell/test_dialect.py tests/store tests/test_library.py tests/test_settings.py \
    tests/workspace/test_commands.py tests/workspace/test_files.py tests/agents/test_harnesses.py

.PHONY: run install test quick proofs integrations fuzz lint cross binary bench clean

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

$(VENV)/.extra-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
