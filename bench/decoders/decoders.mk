.PHONY: bench-decoders

BENCH_DECODERS = PYTHONPATH=$(HEADRACE_BUILD)/python:bench $(PYTHON) bench/decoders/language_model.py

bench-decoders: python ## time the language model in FOLDER against the peers; ARGS=--help lists options
	test -e $(FOLDER)/q4_0.onnx || $(BENCH_DECODERS) prepare $(FOLDER)
	$(BENCH_DECODERS) speed $(FOLDER) $(ARGS)
