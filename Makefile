PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench drill

install: .venv/.dev  ## Everything that the tests and benchmarks need

demo: .venv/.demo  ## MODEL=folder shows another bundle
	$(BIN)/ufaformer demo $(if $(MODEL),--model "$(MODEL)")

test: install
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.speed $(if $(MODEL),--model "$(MODEL)") $(ARGS)

drill: install
	$(BIN)/python -m benchmarks.drill $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.dev .venv/.demo: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
