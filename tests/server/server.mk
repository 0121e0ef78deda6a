THREAD_TESTS = $(patsubst %,tests/python/test_%.py,passes quantize random_graphs training_steps)

check.threads: python ## run some of the Python tests with 1, 3 and 16 as the default thread count
	for threads in 1 3 16; do \
		PYTHONPATH=tests/python $(PYTHON) -m pytest -q -n $(JOBS) -p default_threads --threads $$threads \
			$(THREAD_TESTS) || exit; \
	done

# oneDNN and libgomp are not instrumented, so their locks would be reported as races.
check.tsan: ## run the tests of threads under ThreadSanitizer
	@scripts/packages.sh libcmocka-dev
	cmake -B build-tsan --log-level=WARNING -DHR_ONEDNN=OFF -DHR_TOOL=OFF -DHR_TESTS=ON \
		-DCMAKE_C_FLAGS="-fsanitize=thread -g1 -w" -DCMAKE_C_FLAGS_RELEASE=-O0
	cmake --build build-tsan -j $(JOBS) --target test_threads
	env -u OMP_WAIT_POLICY setarch -R build-tsan/tests/test_threads

check.openmp: ## run the tests of threads on an OpenMP build of oneDNN, from Intel's wheels
	@scripts/packages.sh libcmocka-dev
	scripts/onednn.sh wheels
	HR_ONEDNN_ROOT=$(DEPS)/onednn-wheels cmake -B build-openmp --log-level=WARNING -DHR_TOOL=OFF -DHR_TESTS=ON $(CMAKE_FLAGS)
	cmake --build build-openmp -j $(JOBS) --target test_threads
	build-openmp/tests/test_threads

check.faults: setup ## fail each allocation in turn for the models in PATHS, under the sanitizers
	@scripts/packages.sh libcmocka-dev
	cmake -B build-sanitize --log-level=WARNING -DHR_TESTS=ON -DHR_SANITIZE=ON -DCMAKE_C_FLAGS_RELEASE=-O1
	cmake --build build-sanitize -j $(JOBS) --target test_allocation_faults
	build-sanitize/tests/test_allocation_faults $(PATHS)
