import pytest
from architectures import ARCHITECTURES, FURTHER, SIZES
from torch_support import agrees


@pytest.mark.parametrize("name", ARCHITECTURES | FURTHER)
def test_unmodified_architecture_agrees_with_torch(name):
    agrees(*(ARCHITECTURES | FURTHER)[name](), *SIZES)
