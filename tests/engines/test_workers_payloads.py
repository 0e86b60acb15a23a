"""Whatever a batch holds arrives as it left."""

import io
import pickle
from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate
from torchvision import tv_tensors

from fastload import FastLoader
from fastload._engines.base.workers.serialise import pack
from support.toy_data import LARGE, Filled, assert_identical, unchanged

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
both_sizes = pytest.mark.parametrize("side", [4, 300])

Pair = namedtuple("Pair", "left right")


@dataclass
class Record:
    name: str
    values: torch.Tensor


def sent(*items):
    return list(FastLoader(items, None, num_workers=1, collate_fn=unchanged))


@both_sizes
def test_every_dtype(side):
    names = "bool uint8 int8 int16 uint16 int32 int64 half bfloat16 float double cfloat cdouble"
    dtypes = [getattr(torch, name) for name in [*names.split(), "float8_e4m3fn"]]
    tensors = [torch.randint(0, 9, (side, side)).to(dtype) for dtype in dtypes]
    (stacked,) = FastLoader([tensors, tensors], 2, num_workers=1)
    for original, alone, pair in zip(tensors, sent(tensors)[0], stacked, strict=True):
        assert original.dtype == alone.dtype == pair.dtype
        assert_identical(alone.view(torch.uint8), original.view(torch.uint8))
        assert_identical(pair[1].view(torch.uint8), original.view(torch.uint8))


@both_sizes
def test_views_keep_their_values_and_dense_ones_their_strides(side):
    base = torch.rand(2, 3, side, side)
    dense = [
        base.mT,
        base.to(memory_format=torch.channels_last),
        base[1],
        base[0].expand(4, -1, -1, -1),
    ]
    others = [base[..., ::2], base[:, 1], base[:0], base[0, 0, 0, 0]]
    arrived = sent(dense, others)
    assert_identical(arrived, [dense, others])
    assert [each.stride() for each in arrived[0]] == [each.stride() for each in dense]
    # Spawning has moved it to shared memory, which travels whole and without a copy.
    assert base.is_shared() or arrived[0][2].untyped_storage().nbytes() == base[1].nbytes


def with_lazy_signs(item):
    return item.conj(), item.conj().imag


@both_sizes
def test_a_view_with_a_lazy_sign_keeps_its_values(side):
    """The worker makes them, since torch drops such a sign on the way to one that is spawned."""
    items = [torch.rand(side, side, dtype=torch.cfloat) for _ in range(2)]
    items[1].share_memory_()
    arrived = list(FastLoader(items, None, num_workers=1, collate_fn=with_lazy_signs))
    assert_identical(arrived, [with_lazy_signs(item) for item in items])


@both_sizes
def test_containers_and_arrays(side):
    values, array = torch.rand(side, side), np.random.rand(side, side)
    frozen = array.copy()
    frozen.flags.writeable = False
    arrays = [array, array.T, array[::2], frozen, np.array(["a", "bc"]), np.array([{}, None])]
    nest = OrderedDict(a=Pair(values, ["text", b"\xff", None]), b=({"c": values + 1}, arrays))
    ours, record = sent(nest, Record("é\udc80", values))
    assert_identical(ours, nest)
    assert all(each.flags.writeable for each in ours["b"][1])
    assert_identical(vars(record), {"name": "é\udc80", "values": values})


@both_sizes
def test_arrays_are_laid_out_as_by_dataloader(side):
    cube = np.random.rand(3, side, side)
    arrays = [cube.T, cube.transpose(1, 2, 0), cube[..., ::-1], cube.astype(">f4")]
    (expected,) = DataLoader([arrays], None, num_workers=1, collate_fn=unchanged)
    (ours,) = sent(arrays)
    assert_identical(ours, expected)
    assert [each.strides for each in ours] == [each.strides for each in expected]


@both_sizes
@pytest.mark.parametrize("protocol", [4, 5])
def test_the_layout_follows_the_default_pickle_protocol(side, protocol, monkeypatch):
    """DataLoader pickles with the default, which is 5 from Python 3.14."""
    monkeypatch.setattr(pickle, "DEFAULT_PROTOCOL", protocol)
    cube = np.random.rand(3, side, side)
    frozen = cube.transpose(2, 0, 1)
    frozen.flags.writeable = False
    turned = cube.transpose(1, 2, 0)
    arrays = [cube.T, turned, turned[::2], turned[::-1], turned[None], frozen, cube[:, :1]]
    pickled, buffers = pack(arrays, has_slots=True, pinned=False)
    ours = pickle.loads(pickled, buffers=buffers)
    expected = pickle.loads(pickle.dumps(arrays, protocol))
    assert_identical(ours, expected)
    assert [each.strides for each in ours] == [each.strides for each in expected]
    assert all(each.flags.writeable for each in ours)


@both_sizes
@pytest.mark.usefixtures("ordinary_imports")
def test_special_tensors(side):
    dense = torch.rand(side, side)
    boxes = tv_tensors.BoundingBoxes(torch.rand(side * side, 4), format="XYWH", canvas_size=(5, 6))
    coo, csr, nested, meta, parameter, leaf, our_boxes = sent(
        dense.to_sparse(),
        dense.to_sparse_csr(),
        torch.nested.nested_tensor([dense, dense[:2]]),
        dense.to("meta"),
        torch.nn.Parameter(dense),
        dense.clone().requires_grad_(),
        boxes,
    )
    assert_identical([coo.to_dense(), csr.to_dense(), nested[1]], [dense, dense, dense[:2]])
    assert meta.is_meta
    assert_identical([parameter, leaf, our_boxes], [torch.nn.Parameter(dense), dense, boxes])
    assert parameter.requires_grad and leaf.requires_grad and leaf.is_leaf
    assert (our_boxes.format, our_boxes.canvas_size) == (boxes.format, (5, 6))


def quantized(item):
    return torch.quantize_per_tensor(item, 0.5, 0, torch.quint8)


@both_sizes
def test_a_quantized_tensor(side):
    dense = torch.rand(side, side)
    (arrived,) = FastLoader([dense], None, num_workers=1, collate_fn=quantized)
    assert_identical(arrived.dequantize(), (dense * 2).round() / 2)


@both_sizes
def test_stacking_is_dataloaders(side):
    base = torch.rand(3, side, side)
    # A copy, since spawning moves a tensor's memory from under any array that shares it.
    samples = [
        (base.mT, tv_tensors.Image(base), base.numpy().copy(), base),
        (base + 1, tv_tensors.Image(base + 1), base.numpy() + 1, base.double()),
    ]
    assert_identical(*(list(kind(samples, 2, num_workers=1)) for kind in (FastLoader, DataLoader)))
    with pytest.raises(RuntimeError, match="equal size"):
        list(FastLoader([base, base[1:]], 2, num_workers=1))


def test_many_small_things_and_long_text():
    items = [[torch.full((2000,), index) for index in range(50)], "x" * 3_000_000, b"y" * 200_000]
    assert_identical(sent(*items * 4), items * 4)


def test_a_slow_reader_loses_no_message():
    items = [bytes([index]) * 250_000 for index in range(40)]
    assert list(FastLoader(items, None, num_workers=1, prefetch_factor=40)) == items


def test_items_large_enough_for_several_threads():
    items = [torch.arange(3_000_001, dtype=torch.int32) + index for index in range(6)]
    assert_identical(list(FastLoader(items, 3, num_workers=1)), list(DataLoader(items, 3)))
    assert_identical(sent(torch.cat(items)), [torch.cat(items)])


def test_batches_that_vary_in_size():
    lengths = [LARGE, 3, 90 * LARGE, 2 * LARGE, 5, 200 * LARGE, LARGE, 201 * LARGE] * 2
    items = [[torch.rand(length), torch.rand(length // 2)] for length in lengths]
    for ours, item in zip(FastLoader(items, num_workers=2), items, strict=True):
        assert_identical(ours, default_collate([item]))


def test_a_collate_function_may_keep_what_it_stacks():
    kept = []

    def with_first(samples):
        kept.append(default_collate(samples)[0])
        return kept[0], kept[-1]

    for index, batch in enumerate(FastLoader(Filled(12), num_workers=1, collate_fn=with_first)):
        assert [each.unique().item() for each in batch] == [0, index]


def test_saving_a_field_saves_only_that_field():
    (batch,) = FastLoader([(torch.rand(8 * LARGE), torch.rand(LARGE))], num_workers=1)
    torch.save(batch[1], file := io.BytesIO())
    assert file.tell() < 2 * batch[1].nbytes
