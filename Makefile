# PYTHON chooses the interpreter. ARGS goes to the server or to pytest: make run ARGS="--port 9000"
BIN := .venv/bin

.PHONY: run test lint postgres

run: .venv/.runtime $(if $(SLIPSTREAM_DATABASE_URL),,postgres)
	exec $(BIN)/slipstream serve --dags dags $(ARGS)

test: .venv/.dev postgres
	$(BIN)/pytest -n auto --maxprocesses 8 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

postgres: .venv/.runtime
	@$(BIN)/python scripts/install_postgres.py

.venv/.runtime: pyproject.toml
	@sh scripts/create_venv.sh
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@
