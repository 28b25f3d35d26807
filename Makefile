PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint test-engines test-deployments test-gpu audit-engines bench

demo: $(READY)
	$(BIN)/gpumon demo

test: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict gpumon audit
	$(BIN)/lint-imports --no-cache --no-logo

# Installs the engines (9 GB; needs python3.11, or ENGINE_PYTHON) and downloads two small models.
# Set GPUMON_VLLM_ENV and GPUMON_SGLANG_ENV to use virtual environments that hold the engines already.
test-engines: $(READY) $(if $(GPUMON_VLLM_ENV),,.engines/vllm/.ready) $(if $(GPUMON_SGLANG_ENV),,.engines/sglang/.ready)
	@command -v promtool >/dev/null || echo "The export's tests will be skipped; for them: apt-get install prometheus"
	$(BIN)/pytest -m engines

.engines/%/.ready: tests/real/install-engine
	tests/real/install-engine $* $(@D)
	touch $@

# Edited files against the real docker-compose, systemd-analyze and bash, and containers under the real podman.
test-deployments: $(READY)
	$(BIN)/pytest -m deployments

# For a machine with a driver and torch. It needs no network once `tests/gpu/pack` has been run.
test-gpu:
	tests/gpu/run

# Downloads releases of the engines, and lists what gpumon does not read in them or assumes wrongly.
audit-engines: $(READY)
	$(BIN)/python -m audit $(RELEASES)

# `make bench ROWS="cpu flood"` measures only those rows. It needs tmux.
bench: $(READY)
	$(BIN)/pip install -q nvitop
	$(BIN)/python -m benchmarks $(ROWS)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
