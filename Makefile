# Each target sets up its own virtual environment under .venvs/, so Python and make are enough.
# ARGS goes to the target's last command: make test ARGS="-k conv", make bench ARGS="--quick".

PYTHON ?= python3
QEMU ?= qemu-aarch64-static

# Many tests start a new Python, which would otherwise compile the whole package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-machines test-peers test-arm test-gpu check-gpu bench bench-gpu reference clean

demo: .venvs/demo/installed
	$(<D)/bin/lazulite demo --pictures runs/demo $(ARGS)

test: .venvs/test/installed
	$(<D)/bin/ruff check .
	$(<D)/bin/ruff format --check .
	$(<D)/bin/mypy
	$(<D)/bin/lint-imports
	$(<D)/bin/pytest -n auto --dist loadgroup $(ARGS)

MACHINES = cores=1 cores=5,l1_bytes=16384,l2_bytes=65536,l3_bytes=1048576 cores=16 \
	vector_bytes=64,registers=32
test-machines: .venvs/test/installed
	for machine in $(MACHINES); do $(<D)/bin/pytest -n auto --dist loadgroup --machine $$machine $(ARGS) || exit; done

test-peers: .venvs/peers/installed
	$(<D)/bin/pytest tests/peers $(ARGS)

# On Debian, with its qemu-user-static package.
test-arm: .venvs/arm/installed
	PYTHONPATH=src:$(<D)/packages $(QEMU) -L $(<D) $(<D)/usr/bin/python3 -m pytest tests/compiler $(ARGS)

check-gpu: .venvs/check-gpu/installed
	$(<D)/bin/python -m benchmarks.gpu_check $(ARGS)

test-gpu: .venvs/test-gpu/installed
	$(<D)/bin/pytest --device cuda $(ARGS)

bench-gpu: .venvs/bench-gpu/installed
	$(<D)/bin/python -m benchmarks gpu gpu_models gpu_changing $(ARGS)

bench: .venvs/peers/installed
	$(<D)/bin/python -m benchmarks $(ARGS)

reference: .venvs/test/installed
	$(<D)/bin/python scripts/make_reference.py
	$(<D)/bin/python scripts/make_stubs.py

clean:
	rm -rf .venvs .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

.venvs/demo/installed: EXTRAS = [plot]
.venvs/test/installed: EXTRAS = [dev]
.venvs/peers/installed: EXTRAS = [peers]
.venvs/test-gpu/installed: EXTRAS = [cuda,dev]
.venvs/bench-gpu/installed: EXTRAS = [gpu-peers]
.venvs/check-gpu/installed: EXTRAS = [gpu-peers,dev]

.venvs/arm/installed: pyproject.toml
	PYTHON=$(PYTHON) sh scripts/make_arm_root.sh $(@D)
	@touch $@

# The pip that comes with Python 3.11 cannot find CUDA libraries that suit both PyTorch and CuPy.
.venvs/%/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'lazulite needs Python 3.11 or later: name one with PYTHON=...'; exit 1; }
	$(PYTHON) -m venv --upgrade-deps $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".$(EXTRAS)"
	@touch $@
