"""Where HTTP clients hand over their requests. Each library has a small adapter; `driver` has the logic."""

from importlib import import_module

from spanreel_instrumentation.seams.driver import seams

# Each declares patches. With lazy imports on, an import statement would load none.
for _library in ("aiohttp", "grpc", "httpx", "litellm", "urllib3"):
    import_module(f"{__name__}.{_library}")

__all__ = ["seams"]
