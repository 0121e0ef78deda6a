check.sweep: python ## compare with ONNX Runtime on 40 exported models
	$(RUN_PYTHON) bench/sweep.py $(ARGS)

check.aarch64: override BUILD := $(BUILD)-aarch64
check.aarch64: $(DEPS)/aarch64/ready ## cross-compile, and run the C tests under qemu; ARGS go to ctest
	@scripts/setup.sh OFF
	$(CONFIGURE) -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake -DHR_ONEDNN=OFF -DHR_DATA=OFF -DHR_TOOL=OFF -DHR_TESTS=ON
	$(COMPILE)
	$(CTEST) $(ARGS)

check.matrix: ## run the tests with gcc and clang, on oneDNN 3.2 and on the newest
	scripts/matrix.sh

check.fresh: ## as root: run demo and test in a new Debian root with only gcc, make, git and Python
	scripts/fresh_root.sh $(DEPS)/fresh

$(DEPS)/aarch64/ready:
	scripts/aarch64.sh $(@D)
	touch $@
