check.fashion: all $(OWN_VENV) ## train a CNN to 90% on Fashion-MNIST, and score it in ONNX Runtime
	@scripts/packages.sh dataset-fashion-mnist
	$(PYTHON) tests/fashion/accuracy.py $(BUILD) $(ARGS)
