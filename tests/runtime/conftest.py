import pytest
import torch


@pytest.fixture(autouse=True)
def faults_are_raised(monkeypatch):
    """A guard that hid its own fault would pass every test of a deliberate change."""
    monkeypatch.setenv("FREEZELINT_DEBUG", "1")
    torch.manual_seed(0)


NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def device(request):
    return request.param
