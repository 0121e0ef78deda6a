# CMake does the building. This file gets the dependencies and names the common tasks: make help.

BUILD ?= build
ONEDNN ?= ON
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
DEPS := $(CURDIR)/.deps
# Either may name an interpreter of your own, which then must have the packages already.
PYTHON ?= $(DEPS)/venv/bin/python
TORCH_PYTHON ?= $(DEPS)/torch/bin/python

# Without root, scripts/packages.sh unpacks missing tools there.
export PATH := $(DEPS)/root/usr/bin:$(PATH)
export CMAKE_GENERATOR ?= Ninja
export HEADRACE_BUILD := $(abspath $(BUILD))

CONFIGURE = cmake -B $(BUILD) --log-level=WARNING -DHR_ONEDNN=$(ONEDNN) $(CMAKE_FLAGS)
COMPILE = cmake --build $(BUILD) -j $(JOBS)
CTEST = cd $(BUILD) && ctest -j $(JOBS) --output-on-failure --no-tests=error
WITH_PYTHON = -DHR_PYTHON=ON -DPython_EXECUTABLE=$(shell command -v $(PYTHON))
RUN_PYTHON = PYTHONPATH=$(HEADRACE_BUILD)/python $(PYTHON)
RUN_BENCH = PYTHONPATH=$(HEADRACE_BUILD)/python:bench $(PYTHON)
OWN_VENV = $(if $(filter $(DEPS)/%,$(PYTHON)),$(DEPS)/venv/ready)
OWN_TORCH = $(if $(filter $(DEPS)/%,$(TORCH_PYTHON)),$(DEPS)/torch/ready)
VERSION = $(shell sed -n 's/^.define HR_VERSION_[A-Z]* //p' include/headrace.h | paste -sd.)
WHEEL = dist/headrace-$(VERSION)-*.whl
DIST_NAME = headrace-$(VERSION)-linux-$(shell uname -m)
C_FILES = $(shell find $(wildcard include src cmake cli data ep python scripts tests examples bench) \
                       -name '*.[ch]' -o -name '*.inc' -o -name '*.cpp')

# A suite is a target named bench.NAME or check.NAME, in a .mk file beside its code.
SUITE_FILES := $(wildcard bench/*.mk bench/*/*.mk tests/*.mk tests/*/*.mk)
SUITES := $(shell sed -n 's/^\([a-z]*\.[a-z0-9-]*\):.*/\1/p' $(SUITE_FILES))
HASH := \#
# Prints the name and the comment of each target that starts with $(1), from the files $(2).
describe = sed -n 's/^$(1)\([a-z0-9-]*\):.*$(HASH) /  \1\t/p' $(2) | expand -t 19
list_suites = { echo 'make $@ SUITE=NAME [ARGS=...], where NAME is one of:'; \
                $(call describe,$@\.,$(SUITE_FILES)) | sort; [ '$(SUITE)' = list ]; }

.PHONY: all setup python demo install uninstall dist wheel test test-c test-python test-older-onnx \
        bench check lint lint-c lint-python lint-layers lint-format format docs record-names models \
        clean distclean help $(SUITES)
# The tasks share one build folder, and CMake runs its own jobs.
.NOTPARALLEL:

all: setup ## build the library and build/bin/headrace
	$(CONFIGURE)
	$(COMPILE)

setup:
	@scripts/setup.sh $(ONEDNN)

python: setup $(OWN_VENV) ## build the Python package into build/python
	$(CONFIGURE) $(WITH_PYTHON)
	$(COMPILE)

demo: all ## classify images with a small trained model
	examples/demo/run.sh $(BUILD)/bin/headrace

install: all ## install the library, its header and the tool under PREFIX; uninstall undoes it
	cmake --install $(BUILD) --prefix '$(PREFIX)'

uninstall:
	sed 's|^|$(DESTDIR)|' $(BUILD)/install_manifest.txt | xargs -d '\n' rm -f

wheel: setup $(OWN_VENV) ## build one manylinux wheel for every supported Python, into dist/
	rm -f $(WHEEL)
	HR_PORTABLE_WHEEL=1 SKBUILD_BUILD_DIR=$(BUILD)-wheel CMAKE_ARGS='-DHR_ONEDNN=$(ONEDNN) $(CMAKE_FLAGS)' \
	    $(PYTHON) -m pip wheel -q --disable-pip-version-check --no-deps -w dist .
	@ls $(WHEEL)

dist: wheel ## pack the wheel's library and tool as a tarball to unpack anywhere, into dist/
	scripts/distribution/tarball.sh $(WHEEL) dist/$(DIST_NAME).tar.gz

test: test-c test-python test-older-onnx ## run the tests; test-c and test-python run one language's

test-c: setup
	@scripts/packages.sh libcmocka-dev xz-utils
	$(CONFIGURE) -DHR_TESTS=ON
	$(COMPILE)
	$(CTEST)

test-python: python
	$(PYTHON) -m pytest -q -n $(JOBS) --dist loadfile $(PYTEST_FLAGS)

# Newer onnx packages lack the suite's pytorch-converted and pytorch-operator sets.
test-older-onnx: python $(DEPS)/onnx-1.21/ready
	PYTHONPATH=$(DEPS)/onnx-1.21 $(PYTHON) -m pytest -q tests/python/test_onnx_backend.py

bench: $(filter bench.$(or $(SUITE),f32),$(SUITES)) ## run the benchmark SUITE (default f32) with ARGS; SUITE=list names them
	@$(if $^,,$(list_suites))

check: $(filter check.$(SUITE),$(SUITES)) ## run the longer check SUITE with ARGS; SUITE=list names them
	@$(if $^,,$(list_suites))

lint: lint-format lint-python lint-layers lint-c ## check formatting, types, static analysis and the direction of calls

lint-python: $(OWN_VENV)
	$(PYTHON) -m ruff format --check --quiet .
	$(PYTHON) -m ruff check --quiet .
	$(PYTHON) -m mypy

lint-layers: all $(OWN_VENV)
	$(PYTHON) scripts/check_includes.py $(BUILD)

lint-format:
	@scripts/packages.sh clang-format
	@clang-format --dry-run --Werror $(C_FILES)

lint-c: setup $(OWN_VENV)
	@scripts/packages.sh clang-tidy libomp-dev libcmocka-dev
	$(CONFIGURE) -DHR_TESTS=ON $(WITH_PYTHON)
	$(PYTHON) scripts/tidy.py $(BUILD) $(JOBS)

format: $(OWN_VENV) ## format all C and Python
	@scripts/packages.sh clang-format
	@clang-format -i $(C_FILES)
	$(PYTHON) -m ruff format --quiet .

docs: python ## write docs/reference/operators.md from the operator records
	$(RUN_PYTHON) scripts/operator_table.py >$(BUILD)/operators.md
	mv $(BUILD)/operators.md docs/reference/operators.md

# Adds new C, Python and tool names to those that the tests hold on to.
record-names: python
	$(RUN_PYTHON) scripts/public_names.py $(BUILD) >$(BUILD)/public_names.txt
	LC_ALL=C sort -u -o tests/python/public_names.txt tests/python/public_names.txt $(BUILD)/public_names.txt

# Exports the benchmarks' models, or only those in NAMES. bench/cases.py calls it for any that it lacks.
models: $(OWN_TORCH)
	$(TORCH_PYTHON) bench/export.py $(NAMES)

clean: ## remove what was built; distclean removes the downloads too
	rm -rf $(BUILD) $(BUILD)-wheel $(BUILD)-aarch64 build-tsan build-openmp dist

distclean: clean
	rm -rf $(DEPS)

help:
	@$(call describe,,Makefile)

$(DEPS)/venv/ready: scripts/requirements.txt
	@scripts/packages.sh python3-dev python3-venv
	python3 -m venv $(@D)
	$(@D)/bin/python -m pip install -q --disable-pip-version-check -r $<
	touch $@

$(DEPS)/onnx-1.21/ready: $(OWN_VENV)
	$(PYTHON) -m pip install -q --disable-pip-version-check --no-deps --upgrade --target $(@D) 'onnx==1.21.*'
	touch $@

$(DEPS)/torch/ready:
	scripts/torch.sh $(@D)
	touch $@

include $(SUITE_FILES)
