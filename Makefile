# Every target sets up .venv first, with the versions in constraints.txt.
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null && echo $$name && break; done)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow test-lowest lint benchmark gpu install

demo: install
	$(BIN)/pointurrl-train experiment=demo

test: install
	$(BIN)/pytest -m "not slow"

test-slow: install
	$(BIN)/pytest -m slow

# On the lowest versions that pyproject.toml allows, in an environment of its own.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	sed -nE '/^(dependencies|las|pcd|e57|onnx|hub|slurm) =|^    "/p' pyproject.toml | grep -oE '[a-z0-9_-]+(\[[a-z]+\])?>=[0-9.]+' \
		| grep -vE '^setuptools>' | sed -E 's/\[.*\]//; s/>=/==/' > .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/lowest.txt --editable ".[dev]"
	.venv-lowest/bin/pytest -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	for name in training operators inference memory; do $(BIN)/python benchmarks/$$name.py || exit; done

# In the environment at hand, whose torch has CUDA. Writes runs/gpu.md.
gpu:
	$(PYTHON) benchmarks/gpu.py

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "Python 3.11, 3.12 or 3.13 is needed. Name one with: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
