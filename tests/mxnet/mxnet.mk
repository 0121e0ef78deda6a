# MXNet judges the importer, in an environment of its own. MXNET_PYTHON may name one of yours.
MXNET_PYTHON ?= $(DEPS)/mxnet/bin/python
OWN_MXNET = $(patsubst %/bin/python,%/ready,$(filter $(DEPS)/%,$(MXNET_PYTHON)))
MXNET_CASES = $(HEADRACE_BUILD)/mxnet-cases
RECORD_MXNET = rm -rf $(MXNET_CASES); MXNET_SUBGRAPH_BACKEND=NONE MXNET_SUBGRAPH_VERBOSE=0 \
	$(MXNET_PYTHON) tests/mxnet/record.py $(MXNET_CASES)

check.mxnet: python $(OWN_MXNET) ## compare with MXNet 1.9.1
	$(RECORD_MXNET)
	HEADRACE_MXNET_CASES=$(MXNET_CASES) $(PYTHON) -m pytest -q tests/python/test_mxnet*.py

check.mxnet-fixtures: $(OWN_MXNET) ## record again the small MXNet cases that the tests use
	$(RECORD_MXNET) --small
	tar -C $(MXNET_CASES) --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner \
		-cJf tests/mxnet/recorded.tar.xz .

bench.mxnet: python $(OWN_MXNET) ## time against MXNet
	$(RUN_PYTHON) bench/mxnet_peer.py --mxnet-python $(MXNET_PYTHON) $(ARGS)

# GluonCV's own list of requirements would bring an OpenCV that needs a display.
$(DEPS)/mxnet/ready:
	python3 -m venv $(@D)
	$(@D)/bin/python -m pip install -q --disable-pip-version-check -r tests/mxnet/requirements.txt
	$(@D)/bin/python -m pip install -q --disable-pip-version-check --no-deps gluoncv==0.10.5.post0
	touch $@
