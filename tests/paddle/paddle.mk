# Three generations of PaddlePaddle judge the importer, each in an environment of its own. 1.8 is
# the Fluid API, and needs Python 3.7. Any of the three may name an interpreter of your own.
PYTHON37 ?= python3.7
PADDLE1_PYTHON ?= $(DEPS)/paddle1/bin/python
PADDLE2_PYTHON ?= $(DEPS)/paddle2/bin/python
PADDLE3_PYTHON ?= $(DEPS)/paddle3/bin/python
PADDLES = $(PADDLE1_PYTHON) $(PADDLE2_PYTHON) $(PADDLE3_PYTHON)
OWN_PADDLES = $(patsubst %/bin/python,%/ready,$(filter $(DEPS)/%,$(PADDLES)))
PADDLE_CASES = $(HEADRACE_BUILD)/paddle-cases
RECORD_PADDLE = rm -rf $(PADDLE_CASES); for python in $(PADDLES); do \
	$$python tests/paddle/record.py $(PADDLE_CASES) $(1) || exit; done

check.paddle: python $(OWN_PADDLES) ## compare with PaddlePaddle 1.8, 2.6 and 3
	$(call RECORD_PADDLE)
	HEADRACE_PADDLE_CASES=$(PADDLE_CASES) $(PYTHON) -m pytest -q tests/python/test_paddle*.py

check.paddle-fixtures: $(OWN_PADDLES) ## record again the small cases that the tests use
	$(call RECORD_PADDLE,--small)
	tar -C $(PADDLE_CASES) --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner \
		-cJf tests/paddle/recorded.tar.xz .

bench.paddle: python $(filter %/paddle3/ready,$(OWN_PADDLES)) ## time against Paddle Inference
	$(RUN_PYTHON) bench/paddle_peer.py --paddle-python $(PADDLE3_PYTHON) $(ARGS)

$(DEPS)/paddle1/ready:
	$(PYTHON37) -m venv $(@D)
	$(@D)/bin/python -m pip install -q --upgrade pip
	$(@D)/bin/python -m pip install -q --no-deps paddlepaddle==1.8.5
	$(@D)/bin/python -m pip install -q -r tests/paddle/fluid-requirements.txt
	touch $@

$(DEPS)/paddle2/ready: PACKAGES = paddlepaddle==2.6.2 'numpy<2' 'setuptools<70'
$(DEPS)/paddle3/ready: PACKAGES = paddlepaddle==3.3.1 setuptools
$(DEPS)/paddle2/ready $(DEPS)/paddle3/ready:
	python3 -m venv $(@D)
	$(@D)/bin/python -m pip install -q --disable-pip-version-check $(PACKAGES)
	touch $@
