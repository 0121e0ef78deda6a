.PHONY: test-tsan test-faults

# oneDNN and libgomp are not instrumented, so their locks would be reported as races.
test-tsan: ## run the tests of threads under ThreadSanitizer
	@scripts/packages.sh libcmocka-dev
	cmake -B build-tsan --log-level=WARNING -DHR_ONEDNN=OFF -DHR_TOOL=OFF -DHR_TESTS=ON \
		-DCMAKE_C_FLAGS="-fsanitize=thread -g1 -w" -DCMAKE_C_FLAGS_RELEASE=-O0
	cmake --build build-tsan -j $(JOBS) --target test_threads
	env -u OMP_WAIT_POLICY setarch -R build-tsan/tests/test_threads

test-faults: setup ## fail each allocation in turn for the models in PATHS, under the sanitizers
	@scripts/packages.sh libcmocka-dev
	cmake -B build-sanitize --log-level=WARNING -DHR_TESTS=ON -DHR_SANITIZE=ON -DCMAKE_C_FLAGS_RELEASE=-O1
	cmake --build build-sanitize -j $(JOBS) --target test_allocation_faults
	build-sanitize/tests/test_allocation_faults $(PATHS)
