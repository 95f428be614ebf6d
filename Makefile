PYTHON ?= python3.15
BIN := .venv/bin
PACKAGES := ".[onnx,zero-shot]" --group dev
# Only the modules that are imported get compiled, which shortens the installation, so keep their bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint reference constraints

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --constraint constraints.txt --editable $(PACKAGES)
	touch $@

# Pin the latest release of every dependency.
constraints:
	$(PYTHON) -m pip install --dry-run --ignore-installed --quiet --report - $(PACKAGES) \
		| $(PYTHON) tools/write_constraints.py constraints.txt

demo: install
	$(BIN)/pcp-train demo

test: install
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

reference: install
	$(BIN)/python docs/reference.py > docs/commands.md

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy
