BENCH_DECODERS = $(RUN_BENCH) bench/decoders/language_model.py

bench.decoders: python ## time the language model in FOLDER against the peers
	test -e $(FOLDER)/q4_0.onnx || $(BENCH_DECODERS) prepare $(FOLDER)
	$(BENCH_DECODERS) speed $(FOLDER) $(ARGS)
