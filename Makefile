# Every target does its own set-up. The extension is built in place, one object per source file, so that a
# rebuild takes seconds; `pip install .` builds it through setup.py instead.

PYTHON ?= python3
VENV ?= .venv
PY := $(VENV)/bin/python
export PYTHONPATH := $(CURDIR)/python

SOURCES := $(wildcard csrc/*/*.c)
OWN_C := $(filter-out %.gen.c %.gen.h %.pb-c.c %.pb-c.h,$(wildcard csrc/*/*.[ch] tests/*/*.c benchmarks/*.c))
EXTENSION := python/oxtrace/_core$(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))")

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra $(if $(CI),-Werror)
C_OPTIONS = -std=c11 -Icsrc $(WARNINGS) $$(cat build/python-includes)
LINK := -shared -lprotobuf-c -lm $(if $(filter Darwin,$(shell uname)),-undefined dynamic_lookup)

.PHONY: demo build test test-models lint format bench generate clean protobuf-c

demo: build $(VENV)/.has-run
	$(PY) docs/examples/mask_decoder.py

build: $(VENV)/.has-base
	@$(MAKE) --no-print-directory -j $$(getconf _NPROCESSORS_ONLN) $(EXTENSION)

test: build $(VENV)/.has-test
	$(PY) -m pytest -q -m "not models"

test-models: build $(VENV)/.has-test
	$(PY) -m pytest -q -m models

bench: build $(VENV)/.has-test $(VENV)/.has-bench
	$(PY) benchmarks/run.py

lint: build $(VENV)/.has-test $(VENV)/.has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/clang-format --dry-run --Werror $(OWN_C)
	echo $(filter %.c,$(OWN_C)) | xargs -n 1 -P $$(getconf _NPROCESSORS_ONLN) \
		sh -c '$(VENV)/bin/clang-tidy --quiet $$0 -- $(C_OPTIONS)'

format: $(VENV)/.has-lint
	$(VENV)/bin/ruff check --fix-only --quiet .
	$(VENV)/bin/ruff format --quiet .
	$(VENV)/bin/clang-format -i $(OWN_C)

generate: $(VENV)/.has-test
	tools/system-package protobuf-c-compiler
	$(PY) proto/generate.py
	protoc-c --proto_path=proto --c_out=csrc/io proto/onnx.proto

clean:
	rm -rf build dist python/*.egg-info python/oxtrace/*.so

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# Installs one group of pyproject.toml's dependencies, unless this very list is installed already.
$(VENV)/.has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	@$(PY) tools/requirements.py $* > $@.$$$$; \
	cmp -s $@.$$$$ $@ || $(PY) -m pip install --quiet -r $@.$$$$ && mv $@.$$$$ $@

build/python-includes: | $(VENV)/.has-base
	@tools/system-package protobuf-c
	@mkdir -p build
	@$(PY) -c "import numpy, sysconfig; print('-isystem', sysconfig.get_path('include'), '-isystem', numpy.get_include())" > $@

build/release/%.o: csrc/%.c | build/python-includes
	@mkdir -p $(@D)
	@$(CC) $(C_OPTIONS) $(CFLAGS) -fPIC -fvisibility=hidden -MMD -MP -c $< -o $@

$(EXTENSION): $(SOURCES:csrc/%.c=build/release/%.o)
	@$(CC) $(CFLAGS) $^ $(LDFLAGS) $(LINK) -o $@

-include $(wildcard build/*/*/*.d)
