# PYTHON chooses the interpreter. ARGS goes to the server or to pytest: make run ARGS="--port 9000"
BIN := .venv/bin
LARGE := .venv/large
NODE := .venv/node
NODE_BIN := $(NODE)/node_modules/.bin
UI := service/slipstream/ui
PROVIDERS := sql postgres mysql sqlite http smtp slack amazon
LARGE_PROVIDERS := mysql trino presto 'spark[pyspark]' google snowflake docker kubernetes ssh
PROVIDER_TABLE := service/slipstream/core/providers.py

.PHONY: run test test-large lint lint-ui postgres mariadb

run: .venv/.runtime $(if $(SLIPSTREAM_DATABASE_URL),,postgres)
	exec $(BIN)/slipstream serve --dags dags $(ARGS)

# Tests start hundreds of servers, which need bytecode even where Python is told to write none.
# Two processes a core, since tests of faults mostly wait.
test: .venv/.providers postgres mariadb
	@$(BIN)/python -m compileall -q service
	$(BIN)/pytest -n $$((2 * $$(getconf _NPROCESSORS_ONLN))) --maxprocesses 8 $(ARGS)

test-large: $(LARGE)/.providers $(LARGE)/trino $(LARGE)/kubernetes postgres mariadb
	@$(BIN)/python -m compileall -q service
	$(LARGE)/bin/pytest -m large tests/providers/large tests/remote tests/chaos $(ARGS)

lint: .venv/.dev lint-ui
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The pages' calls are checked against the API's own document. Only this needs Node.js.
lint-ui: .venv/.dev $(NODE)/.tools
	$(BIN)/python scripts/print_openapi.py > $(NODE)/openapi.json
	$(NODE_BIN)/openapi-typescript $(NODE)/openapi.json --default-non-nullable=false --output $(NODE)/api.d.ts
	$(NODE_BIN)/tsc --project $(UI)
	$(NODE_BIN)/biome check --error-on-warnings $(ARGS) $(UI)

postgres: .venv/.runtime
	@$(BIN)/python scripts/install_postgres.py

mariadb: .venv/.runtime
	@sh scripts/install_mariadb.sh

.venv/.runtime: pyproject.toml
	@sh scripts/create_venv.sh
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@

$(NODE)/.tools: | .venv/.runtime
	npm install --silent --prefix $(NODE) typescript@5.9 openapi-typescript@7 @biomejs/biome@2.3
	@touch $@

# MariaDB comes first, since its driver is built against its headers.
.venv/.providers: .venv/.dev $(PROVIDER_TABLE) | mariadb
	$(BIN)/slipstream providers add $(PROVIDERS)
	@touch $@

$(LARGE)/.providers: .venv/.runtime $(PROVIDER_TABLE) | mariadb
	$(BIN)/python -m venv --without-pip $(LARGE)
	$(BIN)/python -m pip --python $(LARGE)/bin/python install --quiet --editable '.[dev]'
	$(LARGE)/bin/slipstream providers add $(LARGE_PROVIDERS)
	@touch $@

# The package holds only jars, so the one for linux-64 serves every platform.
$(LARGE)/trino: | $(LARGE)/.providers
	micromamba create --yes --quiet --prefix $(abspath $@) --platform linux-64 --channel conda-forge \
		--no-deps trino-server=434

$(LARGE)/kubernetes: | $(LARGE)/.providers
	@sh scripts/install_kubernetes.sh $(abspath $@)
