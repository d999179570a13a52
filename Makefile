PYTHON ?= python3
RUN := .venv
DEV := .venv-dev
STUBS ?= server

.PHONY: demo test lint stubs check-stubs

demo: $(RUN)/installed
	@$(RUN)/bin/sensecert demo

test: $(DEV)/installed
	$(DEV)/bin/pytest -n 2

lint: $(DEV)/installed
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy

stubs: $(DEV)/installed
	PATH="$(abspath $(DEV))/bin:$$PATH" python -m grpc_tools.protoc -I proto --python_out=$(STUBS) \
		--grpc_python_out=$(STUBS) --mypy_out=quiet:$(STUBS) --mypy_grpc_out=quiet:$(STUBS) proto/sensecert/v1/*.proto

check-stubs: $(DEV)/installed
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(MAKE) stubs STUBS="$$fresh" && \
		diff -r -x __pycache__ -x __init__.py "$$fresh/sensecert/v1" server/sensecert/v1

$(RUN)/installed: pyproject.toml
	$(PYTHON) -m venv $(RUN)
	$(RUN)/bin/pip install --quiet --editable .
	touch $@

$(DEV)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet torch==2.13.0 --editable '.[train,dev]'
	touch $@
