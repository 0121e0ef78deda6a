SWEEP = $(HEADRACE_BUILD)/sweep
SWEEP_PATH = $(HEADRACE_BUILD)/python:tests/python:bench
PEER_PACKAGES = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("purelib"))')

check.operators: python ## compare random nodes of every operator with ONNX Runtime
	PYTHONPATH=$(SWEEP_PATH) $(PYTHON) tests/sweep/operator_sweep.py $(ARGS)

check.exports: python $(OWN_TORCH) ## compare with PyTorch through both of its exporters
	rm -rf $(SWEEP)/functions
	$(TORCH_PYTHON) tests/sweep/torch_export.py $(SWEEP)/functions $(NAMES)
	PYTHONPATH=$(SWEEP_PATH) $(PYTHON) tests/sweep/torch_compare.py $(SWEEP)/functions

# The transformer optimizer imports PyTorch, so this takes packages from both environments.
check.ort-tools: python $(OWN_TORCH) ## run what ONNX Runtime's tools make of small transformers
	$(TORCH_PYTHON) tests/sweep/torch_networks.py $(SWEEP)/networks
	PYTHONPATH=$(SWEEP_PATH):$(PEER_PACKAGES) $(TORCH_PYTHON) tests/sweep/ort_tools.py \
		$(SWEEP)/networks $(NAMES)
