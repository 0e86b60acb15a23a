import pytest
from torchvision import transforms
from torchvision.datasets import ImageFolder


@pytest.fixture
def photos(photo_folder):
    """30 samples of 3 x 16 x 16 that compile, and that the core gives bit for bit."""
    steps = [transforms.CenterCrop(16), transforms.ToTensor()]
    return ImageFolder(photo_folder, transforms.Compose(steps))
