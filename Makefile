PYTHON ?= python3
BIN := .venv/bin
STUBS ?= protos
BRIEF ?= a photo of a blue cup and a red umbrella

.PHONY: install demo test lint protos lock

install: .venv/installed

# An editable install copies the Triton repository, so a change to it calls for a new install.
.venv/installed: pyproject.toml constraints.txt $(shell find deploy/triton -type f)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/onbrief optimize "$(BRIEF)" --profile demo --seed 1

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint protos
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(MAKE) --silent protos STUBS="$$fresh" && \
		diff -r -x '*.proto' -x __init__.py -x py.typed -x __pycache__ protos/onbrief/v1 "$$fresh/onbrief/v1"

protos: install
	PATH="$(CURDIR)/$(BIN):$$PATH" python -m grpc_tools.protoc -I protos protos/onbrief/v1/*.proto \
		--python_out=$(STUBS) --mypy_out=quiet:$(STUBS) \
		--grpc_python_out=$(STUBS) --mypy_grpc_out=quiet:$(STUBS)

# Pins what .venv holds. Local version labels such as +cpu would tie the pins to one machine.
lock:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
