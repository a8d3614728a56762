# Every target installs what it needs. ARGS go to the command. PYTHON is the first interpreter to try.
PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check --no-deps --editable . --requirement
COMPILE := $(BIN)/uv pip compile pyproject.toml --universal --python-version $(PYTHON_VERSION) \
	--quiet --no-annotate --custom-compile-command 'make lock' $(ARGS)

.PHONY: demo dev test lint bench chaos guards lock FORCE

demo dev: .venv-runtime/.installed
	@.venv-runtime/bin/ledgerhook $@ $(ARGS)

# The tests start many processes, which would each compile the package without cached bytecode.
test: .venv/.installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed
	$(BIN)/python -m bench $(ARGS)

chaos: .venv/.installed
	$(BIN)/python -m proof.chaos $(ARGS)

guards: .venv/.installed
	$(BIN)/python -m proof.mutations $(ARGS)

# Keeps the current pins where possible; ARGS=--upgrade upgrades them. The runtime dependencies are
# resolved first, so that no development tool constrains their versions.
lock: .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet uv
	$(COMPILE) --output-file requirements.lock
	$(COMPILE) --output-file requirements-dev.lock --group dev --all-extras --constraints requirements.lock

.venv-runtime/.installed: requirements.lock
.venv/.installed: requirements-dev.lock
%/.installed: %/pyvenv.cfg pyproject.toml
	@echo 'Installing $(filter %.lock,$^) into $*'
	@$*/bin/python $(INSTALL) $(filter %.lock,$^)
	@touch $@

.venv-runtime/pyvenv.cfg: FORCE
	@scripts/create-venv $(@D) '>=' $(PYTHON_VERSION)

# An exact version, because beancount, which the tests use, has no build for Python 3.15.
.venv/pyvenv.cfg: FORCE
	@scripts/create-venv $(@D) == $(PYTHON_VERSION)
