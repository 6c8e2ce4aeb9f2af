import pytest
from filelock import FileLock

from slotwise.slots.llama.binding.kernels import instruction_sets
from tests.kernels.runners import INSTRUCTION_SETS, Driver, InEngine, build_drivers

RUNNERS = [*(f"{name} installed" for name in instruction_sets()), *(f"{name} sanitized" for name in INSTRUCTION_SETS)]


@pytest.fixture(scope="session")
def driver_commands(request):
    folder = request.config.cache.mkdir("kernel-drivers")
    with FileLock(folder / "lock"):  # the tests run in two processes
        return build_drivers(folder, instruction_sets())


def _runner(request):
    name, kind = request.param.split()
    if kind == "installed":
        yield InEngine(name)
    else:
        driver = Driver(request.getfixturevalue("driver_commands")[name])
        yield driver
        driver.close()


attender = pytest.fixture(_runner, params=RUNNERS, scope="module", name="attender")
multiplier = pytest.fixture(
    _runner, params=[runner for runner in RUNNERS if "neon" not in runner], scope="module", name="multiplier"
)
