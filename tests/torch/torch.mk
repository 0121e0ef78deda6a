.PHONY: test-torch
test-torch: python $(OWN_TORCH) ## hold gradients and loss curves to PyTorch's, for all networks or those in NAMES
	$(TORCH_PYTHON) tests/torch/record.py $(BUILD)/torch $(NAMES)
	$(RUN_PYTHON) tests/torch/compare.py $(BUILD)/torch $(NAMES)
