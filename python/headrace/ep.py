"""Where ONNX Runtime finds headrace's execution provider. This does not import onnxruntime."""

import os

from ._values import Error, Status

__all__ = ["get_ep_name", "get_ep_names", "get_library_path"]


def get_library_path() -> str:
    """The path to give to onnxruntime.register_execution_provider_library."""
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), "lib", "libheadrace_ep.so")
    if not os.path.exists(path):
        message = "headrace was built without ONNX Runtime's headers, and has no execution provider"
        raise Error(message, Status.UNSUPPORTED)
    return path


def get_ep_name() -> str:
    return "HeadraceExecutionProvider"


def get_ep_names() -> list[str]:
    return [get_ep_name()]
