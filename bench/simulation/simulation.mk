bench.simulation: python ## simulate 16 and 64 cores on one
	@scripts/packages.sh libcmocka-dev
	$(CONFIGURE) -DHR_TESTS=ON
	$(COMPILE) --target simulator
	$(RUN_BENCH) bench/simulation/simulate.py $(ARGS)
