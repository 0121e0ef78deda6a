.PHONY: bench-int8 accuracy-int8

bench-int8: python ## time quantized models against the peers and against f32; ARGS=--help lists options
	@$(if $(OWN_VENV),$(PYTHON) -m pip install -q --disable-pip-version-check openvino)
	$(RUN_PYTHON) bench/quantized/speed.py $(ARGS)

accuracy-int8: python ## what quantizing costs trained models; ARGS=--help lists options
	@$(if $(OWN_VENV),$(PYTHON) -m pip install -q --disable-pip-version-check 'tokenizers<1')
	$(RUN_PYTHON) bench/quantized/accuracy.py $(ARGS)
