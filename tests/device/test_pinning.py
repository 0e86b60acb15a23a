import pytest
import torch

from fastload._device.pinning import Pinner


class Refusing:
    def __init__(self, message):
        self.message = message

    def pin_memory(self):
        raise RuntimeError(self.message)


@pytest.mark.filterwarnings("error")
def test_optional_pinning_lets_through_what_torch_will_not_pin_and_pins_the_next_batch():
    class Willing:
        def pin_memory(self):
            return "pinned"

    pin, batch = Pinner(is_optional=True), [Refusing("only dense CPU tensors"), torch.ones(1)]
    assert pin(batch) is batch
    assert pin([Willing()]) == ["pinned"]


def test_pinning_that_was_asked_for_fails_as_in_dataloader():
    with pytest.raises(RuntimeError, match="only dense"):
        Pinner()([Refusing("only dense CPU tensors")])
