bench.f32: python ## time f32 models against ONNX Runtime and OpenVINO
	@$(if $(OWN_VENV),$(PYTHON) -m pip install -q --disable-pip-version-check openvino matplotlib)
	$(RUN_PYTHON) bench/compare.py $(ARGS)

bench.operators: python ## time single operators against ONNX Runtime
	$(RUN_BENCH) bench/single_operators/operator_speed.py $(ARGS)

bench.scaling: python ## how time and memory grow with the batch, the image and the length
	$(RUN_PYTHON) bench/scaling.py $(ARGS)

bench.eager: setup ## time eager calls: their overhead, layouts and each operator family
	@scripts/packages.sh libcmocka-dev
	$(CONFIGURE) -DHR_TESTS=ON
	$(COMPILE) --target bench_eager
	$(BUILD)/bench/eager $(ARGS)
