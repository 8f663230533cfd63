"""Settings for every test. undertow and BLAS read theirs on import, so these come first."""

import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["UNDERTOW_VERIFY"] = "1"
os.environ["UNDERTOW_CACHE"] = str(Path(__file__).parents[1] / ".undertow_cache")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the tests already run in parallel

gc.set_threshold(50_000, 20, 50)  # JAX and PyTorch make each full collection slow

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--share", metavar="K/N", help="run only the Kth of N shares of the tests")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if share := config.getoption("--share"):
        k, n = map(int, share.split("/"))
        items[:] = items[k % n :: n]


@pytest.fixture(autouse=True)
def passes_run_if_patched(request):
    """A program from the disk would not show the patch, and a patched one must not get there."""
    if "monkeypatch" in request.fixturenames:
        patch = request.getfixturevalue("monkeypatch")
        patch.setattr("undertow.engines.cpu.programs._sources", lambda: None)


@pytest.fixture(autouse=True, scope="session")
def no_warning_depends_on_the_clock():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("undertow.runtime.slow_tracing.LEAST_SECONDS", float("inf"))
        yield


@pytest.fixture(params=["native", "eager"])
def backend(request):
    return request.param


@pytest.fixture
def compilations(monkeypatch):
    """Each function that the native engine compiles during the test, as IR and as a builtin."""
    from undertow.engines.cpu import engine as native

    compile_function, seen = native.compile_function, []

    def recording(function, *args, **kwargs):
        builtin = compile_function(function, *args, **kwargs)
        seen.append((function, builtin))
        return builtin

    monkeypatch.setattr(native, "compile_function", recording)
    return seen


@pytest.fixture(params=["native", "eager", "concrete", "parts"])
def way(request):
    """Calls an operator in each way a function can run: `way(ut.grad, f)(x)`."""
    from tests.support import concretely, in_parts

    def apply(operator, f, *args, **options):
        if wrap := {"concrete": concretely, "parts": in_parts}.get(request.param):
            return operator(wrap(f), *args, **options)
        return operator(f, *args, backend=request.param, **options)

    return apply
