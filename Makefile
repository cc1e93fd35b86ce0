PYTHON ?= python3

.PHONY: study test lint clean

study: .venv/study/ready
	.venv/study/bin/jaxqr simulate configs/paper.toml

test: .venv/test/ready
	.venv/test/bin/pytest -q -n 2 --dist loadfile

lint: .venv/test/ready
	.venv/test/bin/ruff check .
	.venv/test/bin/ruff format --check .
	.venv/test/bin/mypy

.venv/test/ready: EXTRAS = [test,lint]
.venv/%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".$(EXTRAS)"
	touch $@

clean:
	rm -rf .venv
