"""A pytest plugin: with `-p default_threads --threads N`, models open as on N cores."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--threads", type=int, default=0, help="for models that name no count")


@pytest.fixture(autouse=True)
def default_threads(request, monkeypatch):
    import headrace  # only now has conftest.py said where it is

    count, load = request.config.getoption("--threads"), headrace.load

    def load_with_default(source, threads=0, **options):
        return load(source, threads or count, **options)

    for module in (headrace, headrace._model):
        monkeypatch.setattr(module, "load", load_with_default)
