PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNELS := $(shell find slots/kernels -name "*.h" -o -name "*.cpp")

.PHONY: run test lint docs benchmark

# Pass flags like this: make run ARGS="-hf owner/model --port 8080"
run: $(VENV)/.installed
	$(BIN)/slotwise $(ARGS)

test: lint
	$(BIN)/python scripts/browser.py
	$(BIN)/python scripts/prometheus.py
	$(BIN)/python scripts/emulators.py
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.installed-dev build/mypy/slotwise
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(KERNELS)
	$(BIN)/mypy -p slotwise
	$(BIN)/mypy --scripts-are-modules scripts/*.py
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python -m slotwise.server.flags.help > docs/flags.md

benchmark: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.race --peer "$$($(BIN)/python scripts/engine.py peer)" $(ARGS)

$(VENV)/.engine:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "slotwise needs Python 3.11 or newer")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python scripts/engine.py install
	@touch $@

$(VENV)/.installed: $(VENV)/.engine pyproject.toml $(KERNELS)
	@echo "Installing slotwise and compiling its kernels, which takes about a minute."
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.engine pyproject.toml $(KERNELS)
	@echo "Installing slotwise and compiling its kernels, which takes about a minute."
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed

# mypy cannot follow the package's folder mapping, so it gets the same shape from links.
build/mypy/slotwise:
	mkdir -p $@
	ln -s ../../../server ../../../slots ../../../webui $@/
