PYTHON ?= python3
BIN := .venv/bin
# These load no model and start no cluster, and each layer has some.
QUICK_TESTS := tests/geo tests/vision/test_*.py tests/ingest/photos/test_tags.py tests/storage/test_sql.py \
	tests/jobs/build/test_publish.py tests/jobs/inventory/test_reviews.py tests/platform/http/test_routes.py \
	tests/manual/test_pages.py

.PHONY: install demo test lint check

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/urbanloc demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint
	$(BIN)/pytest --quiet $(QUICK_TESTS)
