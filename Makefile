PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/.demo
	$(BIN)/stream-learner demo $(ARGS)

# Kernels index unchecked, so the tests that need no server run a second time with bounds checks on.
test: .venv/.test
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n 2 -m "not servers"
	$(BIN)/pytest -q -n 3 --dist worksteal $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo --no-cache

benchmark: .venv/.benchmark
	$(BIN)/python -m benchmarks $(ARGS)

EXTRAS_demo := fast,local
EXTRAS_test := fast,local,test
EXTRAS_benchmark := fast,local,test,benchmark

.venv/.%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$(EXTRAS_$*)]"
	touch $@
