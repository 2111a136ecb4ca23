PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# The release that the tests are known to pass on. pip takes its CPU build wherever one is on offer:
# TORCH_INDEX adds an index that has it, and saves Linux users the CUDA build's several GB.
TORCH := torch==2.13.0
TORCH_INDEX ?=
WITH_TORCH := $(TORCH) $(if $(TORCH_INDEX),--extra-index-url $(TORCH_INDEX))

.PHONY: demo test test-slow test-gpu test-arm test-inference test-install test-lowest docs keys lint compatibility benchmark

demo: $(VENV)/.installed
	$(BIN)/boldsam train

test: $(VENV)/.installed-dev
	$(PYTEST) -m 'not slow and not download'

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m 'slow and not download'

test-gpu: $(VENV)/.installed-dev $(VENV)/.installed-benchmarks
	$(BIN)/python benchmarks/gpu_check.py --out benchmarks/gpu.json

test-arm: $(VENV)/.installed
	PIP=$(BIN)/pip .ci/aarch64 -m pytest --noconftest -p no:cacheprovider -m 'not slow' -k neon \
		tests/engine/test_kernels.py tests/engine/test_whole_kernels.py

test-inference:
	rm -rf build
	$(PYTHON) -m venv build/inference
	build/inference/bin/pip install --quiet --requirement requirements-inference.txt
	build/inference/bin/pip install --quiet --no-deps .
	build/inference/bin/python tests/inference_install.py

test-install: $(VENV)/.installed-dev
	$(BIN)/python tests/ordinary_install.py $(WITH_TORCH)

test-lowest:
	$(PYTHON) tests/lowest_versions.py $(WITH_TORCH)

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build

keys: $(VENV)/.installed
	$(BIN)/python docs/recipe_keys.py > docs/reference/recipe-keys.md

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

compatibility: $(VENV)/.installed-dev
	$(BIN)/python .ci/check_api.py
	$(BIN)/pytest --quiet tests/test_compatibility.py

benchmark: $(VENV)/.installed-benchmarks
	$(BIN)/python benchmarks/training.py --out 'benchmarks/training-{cpu}.json'
	$(BIN)/python benchmarks/training_epochs.py --out 'benchmarks/training-epochs-{cpu}.json'
	$(BIN)/python benchmarks/inference.py --out 'benchmarks/inference-{cpu}.json'
	$(BIN)/python benchmarks/avx2_only.py benchmarks/inference.py --out benchmarks/inference-avx2.json
	$(BIN)/python benchmarks/inference_profile.py --out 'benchmarks/inference-profile-{cpu}.json'
	$(BIN)/python benchmarks/loading.py --out benchmarks/loading.json
	$(BIN)/python benchmarks/splitting.py --out benchmarks/splitting.json
	$(BIN)/python benchmarks/posteriors.py --out benchmarks/posteriors.json
	$(BIN)/python benchmarks/ranks.py --out benchmarks/ranks.json

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(WITH_TORCH)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
