COVERAGE_BUILD ?= build-coverage
# With little optimisation, lines are counted as they are written.
COVERAGE_FLAGS = -DCMAKE_C_FLAGS_RELEASE='-Og --coverage' \
                 $(foreach kind,EXE SHARED MODULE,-DCMAKE_$(kind)_LINKER_FLAGS=--coverage)

check.coverage: $(DEPS)/gcovr/ready ## run the tests and report the lines of src/ that they do not reach
	@if [ -d $(COVERAGE_BUILD) ]; then find $(COVERAGE_BUILD) -name '*.gcda' -delete; fi
	$(MAKE) test-c test-python BUILD=$(COVERAGE_BUILD) CMAKE_FLAGS="$(COVERAGE_FLAGS)"
	PYTHONPATH=$(DEPS)/gcovr $(PYTHON) -m gcovr --config tests/coverage/gcovr.cfg -j $(JOBS) \
	    --txt $(COVERAGE_BUILD)/coverage.txt $(COVERAGE_BUILD)
	@echo "the lines that were missed are in $(COVERAGE_BUILD)/coverage.txt"

$(DEPS)/gcovr/ready: $(OWN_VENV)
	$(PYTHON) -m pip install -q --disable-pip-version-check --upgrade --target $(@D) 'gcovr==8.*'
	touch $@
