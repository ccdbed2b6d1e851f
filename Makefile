PYTHON ?= python3
WORKERS ?= 2
THREADS ?= 1
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test check lowest browser lint lab notebooks site site-check claims benchmarks gpu-check

demo: .venv/installed
	mkdir -p runs/demo
	$(BIN)/papermill notebooks/00_tour.ipynb runs/demo/tour.ipynb -p out_dir $(CURDIR)/runs/demo
	@echo; cat runs/demo/table.md
	@echo; echo "The report is runs/demo/report.html"

# loadscope keeps a notebook's cells on one worker, in order.
test: lint
	OMP_NUM_THREADS=$(THREADS) $(BIN)/pytest -n $(WORKERS) --dist loadscope --no-loadscope-reorder \
		--nbval --nbval-current-env --nbval-sanitize-with tests/nbval.cfg tests notebooks $(ARGS)

# Lint, and the tests of the algorithms and the loop.
check: lint
	OMP_NUM_THREADS=$(THREADS) $(BIN)/pytest -n $(WORKERS) tests/algorithms tests/test_imports.py \
		tests/training/test_training.py tests/training/test_recipes.py \
		tests/storage/test_format_2.py $(ARGS)

# The tests under the oldest version that each bound allows, in an environment of their own.
# Ray is left out: the tests keep it off the network by a setting that is known only for the newest.
lowest: .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python runs/lowest
	$(BIN)/uv pip install --quiet --python runs/lowest --resolution lowest-direct --editable '.[dev,tensorboard]'
	PATH=$(CURDIR)/runs/lowest/bin:$$PATH OMP_NUM_THREADS=$(THREADS) runs/lowest/bin/pytest \
		-n $(WORKERS) -k "not _ray" $(or $(ARGS),tests)

# Needs Chromium. ARGS="02 05" picks notebooks.
browser: .venv/installed-dev
	$(BIN)/python tools/drive_widgets.py $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: .venv/installed
	$(BIN)/jupyter lab --ServerApp.root_dir=. notebooks/00_tour.ipynb

# Refresh the committed notebooks' outputs. Their static figures need Chrome or Chromium.
notebooks: .venv/installed-dev
	$(BIN)/python tools/refresh_notebooks.py notebooks/*.ipynb

# It runs the notebooks. ARGS="00 05" runs only those, and gives the others still pictures.
site: .venv/installed-dev
	$(BIN)/python tools/build_site.py $(ARGS)

# Needs Chromium, and the site.
site-check: .venv/installed-dev
	$(BIN)/python tools/check_site.py $(ARGS)

# Its plots need Chrome or Chromium.
claims: .venv/installed-dev
	$(BIN)/python -m tools.write_claims
	$(BIN)/python -m tools.draw_findings

benchmarks: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

# Installs nothing: it uses .venv if there is one, and otherwise the server's own Python.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(ARGS)

.venv/installed: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# uv unpacks torch several times faster than pip, which keeps CI short.
.venv/installed-dev: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev,ray,tensorboard]'
	touch .venv/installed $@
