"""Check that an adapter's SDK is installed."""

from importlib.util import find_spec


def require_package(module: str, package: str) -> None:
    """Raise `ModuleNotFoundError`, with the command that installs `package`, if `module` is missing."""
    if find_spec(module) is None:
        raise ModuleNotFoundError(f"This adapter needs {package}. Install it with: pip install {package}", name=module)
