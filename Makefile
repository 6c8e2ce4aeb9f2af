PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNELS := $(shell find slots/kernels -name "*.h" -o -name "*.cpp")
LIBRARY := slots/kernels/library.abi3.so
WHEEL_TOOLS := build/wheel-tools

.PHONY: run test lint docs benchmark wheels

# Pass flags like this: make run ARGS="-hf owner/model --port 8080"
run: $(VENV)/.installed
	$(BIN)/slotwise $(ARGS)

# The tests start hundreds of servers, which would each compile the source where Python may not write bytecode.
test: lint
	$(BIN)/python scripts/browser.py chromium
	$(BIN)/python scripts/browser.py firefox
	$(BIN)/python scripts/prometheus.py
	$(BIN)/python scripts/packages.py
	$(BIN)/python -m compileall -q server slots
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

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

wheels:
	$(PYTHON) -m venv $(WHEEL_TOOLS)
	$(WHEEL_TOOLS)/bin/python -m pip install --quiet auditwheel build patchelf
	$(WHEEL_TOOLS)/bin/python -m scripts.wheels

$(VENV)/.engine:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "slotwise needs Python 3.11 or newer")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python scripts/engine.py install
	@touch $@

# pip succeeds even if the kernels do not compile. Then no old library may be left, and the next make must try again.
define install
	@echo "Installing slotwise and compiling its kernels, which takes about a minute."
	@rm -f $(LIBRARY)
	$(BIN)/python -m pip install --quiet --editable $(1)
	@if [ -f $(LIBRARY) ]; then touch $(2); else echo "The kernels did not compile. To see why: $(BIN)/pip install -v -e ."; fi
endef

$(VENV)/.installed: $(VENV)/.engine pyproject.toml $(KERNELS)
	$(call install,.,$@)

$(VENV)/.installed-dev: $(VENV)/.engine pyproject.toml $(KERNELS)
	$(call install,'.[dev]',$@ $(VENV)/.installed)

# mypy cannot follow the package's folder mapping, so it gets the same shape from links.
build/mypy/slotwise:
	mkdir -p $@
	ln -s ../../../server ../../../slots ../../../webui $@/
