# PYTHON chooses the interpreter. ARGS goes to the server or to pytest: make run ARGS="--port 9000"
BIN := .venv/bin
LARGE := .venv/large
NEWEST := .venv/newest
LOWEST := .venv/lowest
NODE := .venv/node
NODE_BIN := $(NODE)/node_modules/.bin
UI := service/slipstream/ui
PROVIDERS := sql postgres mysql sqlite http smtp slack amazon
LARGE_PROVIDERS := mysql trino presto 'spark[pyspark]' google snowflake docker kubernetes ssh
PROVIDER_TABLE := service/slipstream/common/providers.py
# Two processes a core, since many tests wait. A file stays in one process, so its servers start only once.
IN_PARALLEL := -n $$((2 * $$(getconf _NPROCESSORS_ONLN))) --maxprocesses 8 --dist loadfile --no-loadscope-reorder
# The manual's examples, the README's among them, and tests that between them use every part and every dependency.
CROSS_SECTION := $(addprefix tests/, \
	api/test_api.py api/test_events.py api/test_logs.py api/test_metrics.py api/test_render_pool.py \
	api/test_roles.py cli/test_connecting.py cli/test_dags.py cli/test_follow.py common/test_dates.py \
	common/test_exports.py core/test_timetable_ticks.py dag_processing/test_ignore.py devtools/test_run.py \
	docs/test_examples.py remote/test_older_certificates.py runner/test_attempts.py runner/test_endings.py \
	runner/test_parsing.py runner/test_processes.py runner/test_versions.py scheduler/test_running.py sdk \
	store/test_urls.py upgrade)

.PHONY: run test test-slow test-newest test-lowest test-large lint lint-ui postgres test-tools micromamba

run: .venv/.runtime $(if $(SLIPSTREAM_DATABASE_URL),,postgres)
	exec $(BIN)/slipstream serve --dags dags $(ARGS)

# Tests start hundreds of servers, which need bytecode even where Python is told to write none.
test: .venv/.providers postgres test-tools
	@$(BIN)/python -m compileall -q service
	$(BIN)/pytest $(IN_PARALLEL) -m 'not slow and not large' $(ARGS)

test-slow: .venv/.providers .venv/kubernetes postgres test-tools
	@$(BIN)/python -m compileall -q service
	$(BIN)/pytest $(IN_PARALLEL) -m 'slow and not large' $(ARGS)

test-newest test-lowest: test-%: .venv/%/.installed postgres test-tools
	@$(<D)/bin/python -m compileall -q service
	$(<D)/bin/python --version
	$(<D)/bin/pytest $(IN_PARALLEL) $(CROSS_SECTION) $(ARGS)

test-large: $(LARGE)/.providers $(LARGE)/trino .venv/kubernetes postgres test-tools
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

test-tools: .venv/.dev
	@sh scripts/install_test_tools.sh

micromamba:
	@command -v micromamba >/dev/null || { echo "This needs micromamba: see https://mamba.readthedocs.io" >&2; exit 1; }

.venv/.runtime: pyproject.toml
	@sh scripts/create_venv.sh
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@

$(NODE)/.tools: | .venv/.runtime
	@. scripts/apt.sh; has npm || require npm
	npm install --silent --prefix $(NODE) typescript@5.9 openapi-typescript@7 @biomejs/biome@2.3
	@touch $@

# The tools come first, since MariaDB's driver is built against its headers.
.venv/.providers: .venv/.dev $(PROVIDER_TABLE) | test-tools
	$(BIN)/slipstream providers add $(PROVIDERS)
	@touch $@

# A virtual environment on conda-forge's Python, as `make run` gives to someone who has that on the PATH.
define conda_venv
rm -rf $(@D)
micromamba create --yes --quiet --prefix $(abspath $(@D))/conda --override-channels --channel conda-forge $(1)
$(@D)/conda/bin/python -m venv --without-pip $(@D)
endef
install_there = $(BIN)/uv pip install --quiet --python $(@D)/bin/python

$(NEWEST)/.installed: .venv/.runtime $(PROVIDER_TABLE) | micromamba
	$(call conda_venv,python)
	$(install_there) --editable '.[dev]'
	$(@D)/bin/slipstream providers add sql
	@touch $@

# The last step takes back down what the providers and the type checker have raised.
$(LOWEST)/.installed: .venv/.runtime $(PROVIDER_TABLE) | micromamba
	$(call conda_venv,python=3.11)
	$(install_there) --resolution lowest-direct --editable '.[dev]'
	$(@D)/bin/slipstream providers add sql
	$(install_there) --resolution lowest-direct --upgrade --editable '.[celery,kubernetes]'
	@touch $@

$(LARGE)/.providers: .venv/.runtime $(PROVIDER_TABLE) | test-tools
	$(BIN)/python -m venv --without-pip $(LARGE)
	$(BIN)/python -m pip --python $(LARGE)/bin/python install --quiet --editable '.[dev]'
	$(LARGE)/bin/slipstream providers add $(LARGE_PROVIDERS)
	@touch $@

# The package holds only jars, so the one for linux-64 serves every platform.
$(LARGE)/trino: | $(LARGE)/.providers micromamba
	micromamba create --yes --quiet --prefix $(abspath $@) --platform linux-64 --channel conda-forge \
		--no-deps trino-server=434

.venv/kubernetes: | .venv/.runtime micromamba
	@sh scripts/install_kubernetes.sh $(abspath $@)
