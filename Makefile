# Each target makes its own virtual environment, .venv-<target>, the first time it runs.
PYTHON ?= python3

# Python compiles the few modules that are imported, and keeps them. pip would compile all of PyTorch.
INSTALL = -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test fuzz lint docs bench clean
.PRECIOUS: .venv-%/ready

demo: .venv-demo/ready
	.venv-demo/bin/python examples/fit_heat_equation.py

test: .venv-test/ready
	.venv-test/bin/python -m pytest -n 2 $(ARGS)

COUNT ?= 20000
SEED ?= 0
fuzz: .venv-test/ready
	.venv-test/bin/python -m tests.fuzz --count $(COUNT) --seed $(SEED) $(ARGS)

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

docs: .venv-docs/ready
	.venv-docs/bin/mkdocs build

BENCH = .venv-bench/bin/python -m benchmarks
NAME =
bench: .venv-bench/ready
	.venv-bench/bin/python $(INSTALL) torch==2.13.0
ifdef NAME
	$(BENCH).$(NAME) $(ARGS)
else
	$(BENCH).race
	$(BENCH).race --dir wide --backend auto
	$(BENCH).race_large
	$(BENCH).race_interfaces
endif

clean:
	rm -rf .venv-* build src/*.egg-info

# The demo needs only the package. The other targets have an extra of their own name.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python $(INSTALL) --editable ".$(if $(filter-out demo,$*),[$*])"
	touch $@
