.PHONY: bench-simulation

bench-simulation: python ## simulate 16 and 64 cores on one; ARGS=--help lists options
	@scripts/packages.sh libcmocka-dev
	$(CONFIGURE) -DHR_TESTS=ON
	$(COMPILE) --target simulator
	PYTHONPATH=$(HEADRACE_BUILD)/python:bench $(PYTHON) bench/simulation/simulate.py $(ARGS)
