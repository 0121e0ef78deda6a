check.torch: python $(OWN_TORCH) ## hold gradients and loss curves to PyTorch's, for all networks or those in NAMES
	$(TORCH_PYTHON) tests/torch/record.py $(BUILD)/torch $(NAMES)
	$(RUN_PYTHON) tests/torch/compare.py $(BUILD)/torch $(NAMES)
	$(if $(NAMES),,$(MAKE) check SUITE=torch-tuning)

check.torch-tuning: python $(OWN_TORCH) ## only the part of torch for losses, heads and LoRA; takes NAMES too
	$(TORCH_PYTHON) tests/torch/record_tuning.py $(BUILD)/torch-tuning $(NAMES)
	$(RUN_PYTHON) tests/torch/compare_tuning.py $(BUILD)/torch-tuning $(NAMES)
