# `make run`, `make check` and `make test` do their own set-up. Downloads and builds are kept in CACHE.
PYTHON ?= python3
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/modelintake
BIN := .venv/bin
PIP := $(BIN)/pip --disable-pip-version-check --quiet
TORCH := 2.13.0
LLAMA := systemd/packages/pins/llama-cpp-python.lock

.PHONY: run check test lint docs loaders llama-wheel runtimes deb deb-loaders rpm rpm-loaders locks test-vm test-vm-short test-boxes sweeps fuzz histories compare soak bench clean

run: .venv/.core
	$(BIN)/python -m fixtures.demo local
	exec $(BIN)/modelintake --root local run

# The inner loop: what needs no loader, runtime or guest, and is quick.
check: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not (real or slow or vm or boxes)'

test: lint loaders runtimes
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.core
	$(BIN)/python -m docs.generate

# ARCH=amd64 or ARCH=arm64 builds only that one.
BUILD = $(BIN)/python systemd/packages/build.py $(ARCH:%=--arch %)

deb rpm: .venv/.core
	$(BUILD) $@

deb-loaders rpm-loaders: .venv/.core llama-wheel
	$(BUILD) --loaders $(@:-loaders=)

locks: .venv/.core llama-wheel
	$(BIN)/python systemd/packages/relock.py

test-boxes: .venv/.dev
	$(BIN)/pytest -m boxes tests/boxes

test-vm: .venv/.dev llama-wheel runtimes
	$(BIN)/pytest -m vm tests/vm

# One guest with only the core package.
test-vm-short: .venv/.dev
	$(BIN)/pytest -m 'vm and not extended' tests/vm

sweeps: .venv/.dev
	$(BIN)/pytest --numprocesses 2 -m 'extended and not vm'

FUZZ_SECONDS ?= 600
fuzz: .venv/.dev
	$(PIP) install atheris
	$(BIN)/python -m tests.fuzz $(FUZZ_SECONDS) $(TARGETS)

histories: .venv/.dev
	$(BIN)/python -m tests.histories $(OPTIONS)

compare: loaders runtimes
	MODELINTAKE_EVERY_CASE=1 $(BIN)/pytest --numprocesses 2 tests/compare

soak: .venv/.dev
	$(BIN)/python -m tests.soak

bench: .venv/.dev
	$(BIN)/python -m tests.bench $(PARTS)

loaders: .venv/.loaders

clean:
	rm -rf .venv local dist

.venv/.core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) install --editable .
	touch $@

.venv/.dev: .venv/.core
	$(PIP) install --editable '.[dev,hub,keyless,pkcs11]'
	touch $@

# A plain `torch` is gigabytes of CUDA. Where pip has no CPU build at hand, uv knows where PyTorch keeps it.
.venv/.torch: .venv/.dev
	$(PIP) install 'torch==$(TORCH)+cpu' 2>/dev/null || \
	    { $(PIP) install uv && $(BIN)/uv pip install --python $(BIN)/python --torch-backend cpu 'torch==$(TORCH)'; }
	$(PIP) install --editable '.[transformers]'
	$(PIP) install sentence-transformers  # a client that the tests use
	touch $@

.venv/.loaders: .venv/.torch | llama-wheel
	$(PIP) install --force-reinstall --no-deps --no-index --find-links $(CACHE)/wheels llama-cpp-python
	$(PIP) install --find-links $(CACHE)/wheels --only-binary llama-cpp-python 'llama-cpp-python[server]'
	touch $@

# Compiled once, for any x86-64 or Arm machine and not only for this one. It takes some minutes.
# The trial needs its libmtmd to load a projector.
llama-wheel: .venv/.core
	grep -qs libmtmd $(CACHE)/wheels/llama_cpp_python-$$(sed -n 's/.*==\([^ ]*\) .*/\1/p' $(LLAMA))-*.whl || \
	CMAKE_BUILD_PARALLEL_LEVEL=$$(nproc) \
	CMAKE_ARGS='-DGGML_NATIVE=OFF -DGGML_OPENMP=OFF -DCMAKE_PROJECT_INCLUDE=$(CURDIR)/systemd/packages/llama.cmake' \
	    $(PIP) wheel --no-deps --no-cache-dir --wheel-dir $(CACHE)/wheels --require-hashes --requirement $(LLAMA)

# Real Ollama, llama.cpp, oras and cosign. With neither these nor micromamba, the tests that need them skip.
# Each has its own prefix, because in a shared one Ollama loads llama.cpp's libggml and crashes.
runtimes: $(CACHE)/ollama/bin $(CACHE)/llama.cpp/bin $(CACHE)/oras/bin $(CACHE)/cosign/bin

$(CACHE)/oras/bin $(CACHE)/cosign/bin:
	! command -v micromamba >/dev/null || \
	micromamba create --yes --quiet --prefix $(@D) --channel conda-forge $(notdir $(@D))

$(CACHE)/%/bin:
	! command -v micromamba >/dev/null || \
	micromamba create --yes --quiet --prefix $(@D) --channel conda-forge '$*=*=cpu*'
