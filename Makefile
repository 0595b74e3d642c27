# Every target sets up .venv on first use. `make help` lists them.
#
# The default is the CPU build of the torch in constraints.txt. For a GPU, name another:
#   make test TORCH=torch
#   make test TORCH="torch==2.11.0 --index-url https://download.pytorch.org/whl/cu128"

VENV ?= .venv
BOOTSTRAP ?= python3
TORCH ?=
CPU_INDEX := https://download.pytorch.org/whl/cpu
PYTHON := $(VENV)/bin/python
PIP := $(PYTHON) -m pip --quiet --disable-pip-version-check
INSTALLED := $(VENV)/installed-$(firstword $(shell echo '$(TORCH)' | cksum))
READY := build

.DEFAULT_GOAL := help
.PHONY: help build lint format docs test test-fast

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | sort | expand -t 20

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(PYTHON) || $(BOOTSTRAP) -m venv $(VENV)
ifeq ($(TORCH),)
	@# PyTorch's index has the CPU build. Where it is out of reach, pip's own index serves.
	$(PIP) install -c constraints.txt --no-deps --retries 0 --timeout 10 --index-url $(CPU_INDEX) \
		torch 2>/dev/null || true
	$(PIP) install -c constraints.txt torch
else
	$(PIP) uninstall --yes torch triton 2>/dev/null
	$(PIP) install $(TORCH)
endif
	$(PIP) install "setuptools>=77" wheel
	$(PIP) install --no-build-isolation --editable ".[train,dev]"
	@# A CUDA torch brings its own Triton. Beside the CPU build it serves the interpreter tests.
	@# It is pinned because the tests count spilled registers, which move with its version.
	$(PYTHON) -c "import triton" 2>/dev/null || test "$$(uname)" != Linux || $(PIP) install "triton==3.9.0"
	rm -f $(VENV)/installed-*
	touch $@

build: $(INSTALLED) ## Compile the C++ kernels for every instruction set
	FASTGSSL_BUILD_ISA=all $(PYTHON) -W ignore setup.py --quiet build_ext --inplace

lint: $(READY) ## Check style, types, layers and C++ format
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy -p fastgssl -p bench -p tools
	$(VENV)/bin/lint-imports
	$(VENV)/bin/clang-format --dry-run --Werror $(CXX_SOURCES)

format: $(READY) ## Rewrite the Python and C++ sources in the project's style
	$(VENV)/bin/ruff check --fix .
	$(VENV)/bin/ruff format .
	$(VENV)/bin/clang-format -i $(CXX_SOURCES)

docs: $(READY) ## Build the manual and its API pages into build/manual/site; a warning fails it
	$(PYTHON) -m tools.manual

test: lint docs ## Lint, build the manual, then run the test suite
	$(PYTHON) -m pytest -n auto --maxprocesses 8 --dist worksteal $(PYTEST_ARGS)

test-fast: $(READY) ## Run a sample of the quick tests, in about a minute
	$(PYTHON) -m pytest -n auto --maxprocesses 8 --dist worksteal -q --fast $(PYTEST_ARGS)

CXX_SOURCES = $(shell find csrc tests -name '*.cpp' -o -name '*.h')

include $(wildcard make/*.mk)
