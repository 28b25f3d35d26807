PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint test-engines bench

demo: $(READY)
	$(BIN)/gpumon demo

test: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict gpumon

# Installs the engines (9 GB; needs python3.11, or ENGINE_PYTHON) and downloads two small models.
# Set GPUMON_VLLM_ENV and GPUMON_SGLANG_ENV to use virtual environments that hold the engines already.
test-engines: $(READY) $(if $(GPUMON_VLLM_ENV),,.engines/vllm/.ready) $(if $(GPUMON_SGLANG_ENV),,.engines/sglang/.ready)
	@command -v promtool >/dev/null || echo "The export's tests will be skipped; for them: apt-get install prometheus"
	$(BIN)/pytest -m engines

.engines/%/.ready: tests/real/install-engine
	tests/real/install-engine $* $(@D)
	touch $@

# `make bench ROWS="cpu flood"` measures only those rows. It needs tmux.
bench: $(READY)
	$(BIN)/pip install -q nvitop
	$(BIN)/python -m benchmarks $(ROWS)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
