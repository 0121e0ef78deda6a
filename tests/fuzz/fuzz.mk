FUZZ_BUILD ?= build-fuzz

check.fuzz: setup $(OWN_VENV) ## fuzz every reader and the planner
	@scripts/packages.sh clang libclang-rt-dev libomp-dev llvm
	CC=clang cmake -S tests/fuzz -B $(FUZZ_BUILD) --log-level=WARNING -DHR_ONEDNN=$(ONEDNN)
	cmake --build $(FUZZ_BUILD) -j $(JOBS) --target fuzzer
	$(PYTHON) tests/fuzz/seeds.py $(FUZZ_BUILD)/corpus
	$(PYTHON) tests/fuzz/run.py $(FUZZ_BUILD)/fuzzer $(FUZZ_BUILD) --jobs $(JOBS) $(ARGS)
