check.install: setup ## install in every way outside the checkout, and run a model through each
	@scripts/packages.sh g++ git pkg-config python3-dev python3-venv
	CMAKE_FLAGS='$(CMAKE_FLAGS)' ONEDNN=$(ONEDNN) tests/install/check.sh
