bench.train: python $(OWN_TORCH) ## time a training step against PyTorch
	PYTHONPATH=$(HEADRACE_BUILD)/python:bench TORCH_PYTHON=$(TORCH_PYTHON) \
	    $(PYTHON) bench/train/compare_steps.py $(ARGS)
