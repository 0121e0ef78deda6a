.PHONY: bench-train

bench-train: python $(OWN_TORCH) ## time a training step against PyTorch; ARGS=--help lists options
	PYTHONPATH=$(HEADRACE_BUILD)/python:bench TORCH_PYTHON=$(TORCH_PYTHON) \
	    $(PYTHON) bench/train/compare_steps.py $(ARGS)
