bench.memory: python ## measure memory over 10,000 random shapes
	$(RUN_BENCH) bench/server/memory.py $(ARGS)

bench.idle: python ## measure CPU time between calls, and the cost of a busy neighbour
	env -u OMP_WAIT_POLICY $(RUN_BENCH) bench/server/idle.py $(ARGS)

bench.large-graphs: python ## time loading and planning at 10,000 and 100,000 nodes
	$(RUN_BENCH) bench/server/scale.py $(ARGS)
