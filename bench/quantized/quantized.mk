bench.int8: python ## time quantized models against the peers and against f32
	@$(if $(OWN_VENV),$(PYTHON) -m pip install -q --disable-pip-version-check openvino)
	$(RUN_PYTHON) bench/quantized/speed.py $(ARGS)

bench.int8-accuracy: python ## what quantizing costs trained models
	@$(if $(OWN_VENV),$(PYTHON) -m pip install -q --disable-pip-version-check 'tokenizers<1')
	$(RUN_PYTHON) bench/quantized/accuracy.py $(ARGS)
