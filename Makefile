# Every target does its own set-up. The extension is built in place, one object per source file, so that a
# rebuild takes seconds; `pip install .` builds it through setup.py instead.

PYTHON ?= python3
VENV ?= .venv
PY := $(VENV)/bin/python
export PYTHONPATH := $(CURDIR)/python

SOURCES := $(wildcard csrc/*/*.c csrc/py/*/*.c)
OWN_C := $(filter-out %.gen.c %.gen.h %.pb-c.c %.pb-c.h,$(wildcard csrc/*/*.[ch] csrc/py/*/*.[ch] tests/*/*.c benchmarks/*.c))
SUFFIX := $(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))")
EXTENSION := python/oxtrace/_core$(SUFFIX)
OBJECTS := build/objects$(basename $(SUFFIX))

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wvla $(if $(CI),-Werror)
C_OPTIONS = -std=c11 -Icsrc $(WARNINGS) $$(cat $(OBJECTS)/python-includes)
LINK := -shared -lprotobuf-c -lm $(if $(filter Darwin,$(shell uname)),-undefined dynamic_lookup)

SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
DEBUG_FLAGS := -O1 -g -fno-omit-frame-pointer -DOX_DEBUG $(SANITIZERS)
JOBS := $(shell getconf _NPROCESSORS_ONLN)
# Each worker holds torch, and some tests take a few GB.
IN_PARALLEL ?= --numprocesses auto --maxprocesses 2 --dist loadfile
FUZZ_SECONDS ?= 1200
NEWEST_VERSION := 3.15
NEWEST := build/python-$(NEWEST_VERSION)
CONDA ?= $(or $(shell command -v micromamba),conda)
# The conda-forge builds of the oldest torch that we allow, and of the newest that there is.
TORCH_oldest := "pytorch=2.8=cpu*" python=3.11
TORCH_newest := "pytorch>=2.14=cpu*"
# PyPI's torchvision is built for CUDA's torch. conda-forge has one for the CPU, with its C ops.
TORCH_vision := "pytorch=2.13=cpu*" "torchvision=0.28=cpu*" python=3.11
QUICK_TORCH_TESTS := tests/adapters/test_torch_hooks.py tests/adapters/test_torch_wrap.py tests/adapters/test_torch_versions.py -k 'not hook_'
VISION_TESTS := tests/adapters/test_torchvision.py tests/adapters/test_torch_detector.py
RUNTIME_TESTS := tests/tensor/test_accuracy.py tests/tensor/test_optimizer_idioms.py tests/tensor/test_runtime_faults.py

# Not the rules about the tree, which are the same everywhere.
EMULATED_TESTS := tests --ignore tests/test_project.py

.PHONY: test-windows test-arm test-consumers
.PHONY: demo build test test-models test-sanitized test-without-torch test-newest-python test-install lint \
	test-oldest-onnxruntime test-torch-versions test-vision format docs bench zoo fuzz generate clean

demo: build $(VENV)/.has-run
	$(PY) docs/examples/mask_decoder.py

build: $(VENV)/.has-base
	@$(MAKE) --silent -j $(JOBS) $(EXTENSION)

test: build $(VENV)/.has-test
	@tools/system-package graphviz
	$(PY) -m pytest -q $(IN_PARALLEL) -m "not models" $(TESTS)

test-models: build $(VENV)/.has-test
	$(PY) -m pytest -q -m models $(TESTS)

# The same tests on a build with the sanitizers, the graph verifier and allocations that fail on request.
# libstdc++ is preloaded because AddressSanitizer must see it first to handle onnx's C++ exceptions.
test-sanitized: build $(VENV)/.has-test
	@$(MAKE) --silent -j $(JOBS) $(OBJECTS)/debug/_core.so
	@tools/system-package graphviz
	@rm -rf $(OBJECTS)/debug/oxtrace && cp -R python/oxtrace $(OBJECTS)/debug/
	@cp $(OBJECTS)/debug/_core.so $(EXTENSION:python/%=$(OBJECTS)/debug/%)
	PYTHONPATH=$(CURDIR)/$(OBJECTS)/debug PYTHONMALLOC=malloc UBSAN_OPTIONS=print_stacktrace=1 \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=8:alloc_dealloc_mismatch=0 \
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
		$(PY) -m pytest -q $(IN_PARALLEL) --capture=sys -m "not models and not unsanitized" $(TESTS)

# For another Python, for which torch would be a download of several GB:
#     make test-without-torch PYTHON=python3.14 VENV=.venv-3.14
test-without-torch: build $(VENV)/.has-test-core
	@tools/system-package graphviz
	$(PY) -m pytest -q $(IN_PARALLEL) -m "not models" --without-torch $(TESTS)

# onnxruntime has no build for the newest Python yet, so the tests ask the one in the usual environment.
test-newest-python: $(NEWEST)/bin/python $(VENV)/.has-test
	ONNXRUNTIME_PYTHON=$(abspath $(PY)) $(MAKE) test-without-torch PYTHON=$< VENV=$(NEWEST)-venv

$(NEWEST)/bin/python:
	$(CONDA) create --yes --quiet --prefix $(abspath $(NEWEST)) --channel conda-forge python=$(NEWEST_VERSION)

# The oldest onnxruntime that the `run` extra allows, in a folder of its own that hides the usual one.
test-oldest-onnxruntime: build $(VENV)/.has-test
	$(PY) -m pip install --quiet --no-deps --upgrade --target build/oldest-runtime \
		$$($(PY) tools/requirements.py run | sed -n 's/^onnxruntime>=/onnxruntime==/p')
	PYTHONPATH=$(CURDIR)/build/oldest-runtime:$(PYTHONPATH) $(PY) -m pytest -q \
		$(or $(TESTS),tests/tensor)

test-torch-versions: test-torch-oldest test-torch-newest

# conda's torch needs its own libstdc++, and onnxruntime would load the system's first.
conda_python = LD_PRELOAD=$(wildcard $(CURDIR)/build/torch-$1/lib/libstdc++.so.6) build/torch-$1/bin/python
conda_setup = $(MAKE) build $(addprefix build/torch-$1/.has-,test-beside-torch $2) \
	PYTHON=build/torch-$1/bin/python VENV=build/torch-$1 --assume-old build/torch-$1/pyvenv.cfg

test-torch-%: build/torch-%/conda-meta/history
	+$(call conda_setup,$*)
	$(call conda_python,$*) -m pytest -q -m "not models" $(or $(TESTS),tests/adapters tests/nn tests/weights)

test-vision: build/torch-vision/conda-meta/history
	+$(call conda_setup,vision,zoo)
	$(call conda_python,vision) -m pytest -q $(VISION_TESTS)

# For example: make test-consumers CONSUMERS='transformers/t5 --consumer mnn'
test-consumers: export PYTHONPATH := $(PYTHONPATH):$(CURDIR)/benchmarks
test-consumers: build $(VENV)/.has-test build/consumers/.installed
	build/consumers/bin/python -m consumers.facts
	$(PY) -m consumers build/consumers/bin/python $(CONSUMERS)
	$(if $(CONSUMERS),,$(PY) -m consumers.static)

build/consumers/.installed: benchmarks/consumers/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-deps --no-compile -r $<
	@touch $@

# For example: make zoo ZOO='timm --failed'
zoo: build/torch-vision/conda-meta/history
	+$(call conda_setup,vision,zoo)
	PYTHONPATH=$(PYTHONPATH):benchmarks $(call conda_python,vision) -m zoo $(ZOO)

.PRECIOUS: build/torch-%/conda-meta/history
build/torch-%/conda-meta/history:
	$(CONDA) create --yes --quiet --prefix $(abspath build/torch-$*) --channel conda-forge $(TORCH_$*) pip

# A wheel for another platform, and there the tests that need no torch: under Wine, or under qemu-user.
test-windows test-arm: test-%: build $(VENV)/.has-package
	tools/test-emulated $* $(PY) $(CONDA) -m "not models" $(or $(TESTS),$(EMULATED_TESTS))

test-install: $(VENV)/.has-package
	@tools/system-package protobuf-c
	tools/check-install $(PY)

fuzz: $(patsubst tests/fuzz/%.c,fuzz-%,$(wildcard tests/fuzz/*.c))

fuzz-%: build/fuzz/% build $(VENV)/.has-test
	@mkdir -p build/fuzz/$*-inputs
	$(PY) tests/fuzz/seeds.py $* build/fuzz/$*-inputs
	build/fuzz/$* -max_total_time=$(FUZZ_SECONDS) -timeout=10 -artifact_prefix=build/fuzz/ build/fuzz/$*-inputs

bench: build $(VENV)/.has-test $(VENV)/.has-bench
	$(PY) benchmarks/run.py

# Open build/site/index.html. The pages of docs/api/ are `generate`'s.
docs: $(VENV)/.has-docs
	$(VENV)/bin/zensical build --clean --strict

lint: build $(VENV)/.has-test $(VENV)/.has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/clang-format --dry-run --Werror $(OWN_C)
	echo $(filter %.c,$(OWN_C)) | xargs -n 1 -P $(JOBS) \
		sh -c '$(VENV)/bin/clang-tidy --quiet $$0 -- $(C_OPTIONS)'

format: $(VENV)/.has-lint
	$(VENV)/bin/ruff check --fix-only --quiet .
	$(VENV)/bin/ruff format --quiet .
	$(VENV)/bin/clang-format -i $(OWN_C)

generate: $(VENV)/.has-test
	tools/system-package protobuf-c-compiler
	$(PY) proto/generate.py core
	@$(MAKE) --no-print-directory build
	$(PY) proto/generate.py
	$(PY) tools/api_reference.py
	protoc-c --proto_path=proto --proto_path="$$(dirname "$$(command -v protoc-c)")/../include" \
		--c_out=csrc/io proto/onnx.proto

clean:
	rm -rf build dist python/*.egg-info python/oxtrace/*.so

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# Installs one group of pyproject.toml's dependencies, unless this very list is installed already.
$(VENV)/.has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	@$(PY) tools/requirements.py $* > $@.$$$$; \
	cmp -s $@.$$$$ $@ || $(PY) -m pip install --quiet -r $@.$$$$ && mv $@.$$$$ $@

$(OBJECTS)/python-includes: $(VENV)/.has-base
	@tools/system-package protobuf-c
	@mkdir -p $(@D)
	@$(PY) -c "import numpy, sysconfig; print('-isystem', sysconfig.get_path('include'), '-isystem', numpy.get_include())" > $@

$(OBJECTS)/release/%.o: csrc/%.c | $(OBJECTS)/python-includes
	@mkdir -p $(@D)
	@$(CC) $(C_OPTIONS) $(CFLAGS) -fPIC -fvisibility=hidden -MMD -MP -c $< -o $@

$(EXTENSION): $(SOURCES:csrc/%.c=$(OBJECTS)/release/%.o)
	@$(CC) $(CFLAGS) $^ $(LDFLAGS) $(LINK) -o $@

$(OBJECTS)/debug/%.o: csrc/%.c | $(OBJECTS)/python-includes
	@mkdir -p $(@D)
	@$(CC) $(C_OPTIONS) $(DEBUG_FLAGS) -fPIC -fvisibility=hidden -MMD -MP -c $< -o $@

$(OBJECTS)/debug/_core.so: $(SOURCES:csrc/%.c=$(OBJECTS)/debug/%.o)
	@$(CC) $(DEBUG_FLAGS) $^ $(LDFLAGS) $(LINK) -o $@

build/fuzz/%: tests/fuzz/%.c $(filter-out csrc/py/%,$(SOURCES) $(wildcard csrc/*/*.h))
	@mkdir -p $(@D)
	@clang -std=c11 -Icsrc $(DEBUG_FLAGS) -fsanitize=fuzzer $(filter %.c,$^) -lprotobuf-c -lm -o $@

.PRECIOUS: build/fuzz/%

-include $(wildcard $(OBJECTS)/*/*/*.d $(OBJECTS)/*/py/*/*.d)
