PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraints constraints.txt
BENCHMARKS ?= $(patsubst tests/benchmarks/bench_%.py,%,$(wildcard tests/benchmarks/bench_*.py))

# Without cached bytecode, each process that a test starts would compile every SDK again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-real test-lowest bench fuzz constraints

demo: $(VENV)/.demo
	$(BIN)/spanreel demo

test: $(VENV)/.test
	$(BIN)/pytest --numprocesses auto --dist worksteal --quiet

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-real: $(VENV)/.real
	$(BIN)/pytest tests/real --numprocesses 2 --dist loadfile --quiet --durations 10

test-3.%:
	$(MAKE) test PYTHON=python3.$* VENV=.venv-3.$*

# The library's dependencies at the lowest versions that it declares and that the pinned SDKs accept.
test-lowest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip compile --quiet --group test --no-deps --constraints constraints.txt \
		| grep -v ^opentelemetry > .venv-lowest/pins.txt
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct \
		--constraints .venv-lowest/pins.txt --editable '.[launcher,web,compression]' --group test
	.venv-lowest/bin/pytest --numprocesses auto --dist worksteal --quiet

bench: $(VENV)/.real
	for name in $(BENCHMARKS); do $(BIN)/python -m tests.benchmarks.bench_$$name || exit 1; done

fuzz: $(VENV)/.test
	$(INSTALL) --group fuzz
	$(BIN)/python -m tests.fuzz.run

constraints: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate \
		$(foreach extra,demo launcher embeddings web s3 compression,--extra $(extra)) \
		$(foreach group,test lint frameworks real,--group $(group)) --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

$(VENV)/.demo: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[demo]'
	touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[demo,launcher,web,compression]' --group test
	touch $@

$(VENV)/.lint: $(VENV)/.test
	$(INSTALL) --editable '.[embeddings]' --group lint
	touch $@

$(VENV)/.real: $(VENV)/.test
	$(INSTALL) --editable '.[embeddings,s3]' --group frameworks --group real
	touch $@
