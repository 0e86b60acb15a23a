"""The ordinary loading and transform that the tests of deferred pixels start from."""

from PIL import Image
from torchvision import transforms as v1

from support.pictures import MEAN, STD

TRAIN = v1.Compose([v1.RandomResizedCrop(56), v1.ToTensor(), v1.Normalize(MEAN, STD)])


def rgb(path):
    return Image.open(path).convert("RGB")


def train(path):
    return TRAIN(rgb(path))
