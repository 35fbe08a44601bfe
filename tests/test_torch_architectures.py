import pytest
from architectures import ARCHITECTURES, SIZES
from torch_support import agrees


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_unmodified_architecture_agrees_with_torch(name):
    agrees(*ARCHITECTURES[name](), *SIZES)
