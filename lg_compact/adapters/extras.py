"""Saying how to install an SDK that is missing."""

from importlib.util import find_spec


def require(module: str, package: str) -> None:
    if find_spec(module) is None:
        raise ModuleNotFoundError(f"This adapter needs {package}. Install it with: pip install {package}", name=module)
