PACKAGES := $(DEPS)/packages

bench.packages: python $(PACKAGES)/ready ## run packages built on ONNX Runtime with and without the patch
	$(PACKAGES)/bin/python -m compileall -q $(HEADRACE_BUILD)/python # as an installation has it
	PYTHONPATH=$(HEADRACE_BUILD)/python:bench $(PACKAGES)/bin/python bench/packages/compare_packages.py $(PACKAGES)/data $(ARGS)

bench.plugin: python ## time ONNX Runtime with and without the execution provider, with peak memory
	PYTHONPATH=$(HEADRACE_BUILD)/python:bench $(PYTHON) bench/packages/plugin_speed.py $(ARGS)

$(PACKAGES)/ready: bench/packages/requirements.txt | $(OWN_TORCH)
	$(TORCH_PYTHON) -m venv --system-site-packages $(@D)
	$(@D)/bin/python -m pip install -q --disable-pip-version-check -r $<
	$(@D)/bin/python bench/packages/prepare_packages.py $(@D)/data
	touch $@
