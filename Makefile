PYTHON ?= python3

.PHONY: study test gpu lint clean

study: .venv/study/ready
	.venv/study/bin/jaxqr simulate configs/paper.toml

test: .venv/test/ready
	.venv/test/bin/pytest -q -n 2 --dist loadfile

# JAX_PLATFORMS makes a missing card an error, where JAX would fall back on the CPU.
gpu: export JAX_PLATFORMS = cuda,cpu
gpu: .venv/gpu/ready
	.venv/gpu/bin/pytest -q -n auto --maxprocesses 8 tests/core tests/estimation tests/runtime/test_both_ways.py
	.venv/gpu/bin/python experiments/speed/benchmark.py --gpu --out results/gpu

lint: .venv/test/ready
	.venv/test/bin/ruff check .
	.venv/test/bin/ruff format --check .
	.venv/test/bin/mypy

.venv/test/ready: EXTRAS = [test,lint]
.venv/gpu/ready: EXTRAS = [cuda,test]
.venv/%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".$(EXTRAS)"
	$(@D)/bin/python -m compileall -q jaxqr
	touch $@

clean:
	rm -rf .venv
