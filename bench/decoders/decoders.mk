.PHONY: bench-decoders

bench-decoders: python ## time the language model in FOLDER against the peers; ARGS=--help lists options
	test -e $(FOLDER)/q4_0.onnx || $(RUN_PYTHON) bench/decoders/language_model.py prepare $(FOLDER)
	$(RUN_PYTHON) bench/decoders/language_model.py speed $(FOLDER) $(ARGS)
