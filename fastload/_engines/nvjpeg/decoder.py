"""One batch at a time through nvJPEG and the fused kernel."""

import queue
import threading

import numpy as np
import torch
from cuda.bindings import driver

from fastload._engines.nvjpeg.kernel import FinishKernel, checked
from fastload._engines.nvjpeg.library import IMAGE, Backend, BatchState, Handle
from fastload._engines.staging import DecodeError, Staged, Target, runs_left_to_cpu, wait_for

_PITCH_ALIGNMENT = 16
# nvJPEG spins while it waits for the hardware, and one decode nearly fills it: a second covers the
# gap between batches, and more only burn cores.
_DECODES_AT_ONCE = {Backend.HARDWARE: 2, Backend.CUDA: 4}


class Session:
    """What all the decoders on one GPU share."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        # One stream for every result, because torch caches freed memory by stream.
        self.output_stream = torch.cuda.Stream(device, priority=-1)
        wait_for(self.output_stream)  # Makes sure that the context exists and is current.
        self._context = checked(driver.cuCtxGetCurrent())
        self._kernels: dict[torch.dtype, FinishKernel] = {}
        self._lock = threading.Lock()
        try:
            self._handle, backend = Handle(Backend.HARDWARE), Backend.HARDWARE
        except DecodeError:  # This card has no JPEG hardware.
            self._handle, backend = Handle(Backend.CUDA), Backend.CUDA
        self._idle: queue.SimpleQueue[tuple[BatchState, torch.cuda.Stream]] = queue.SimpleQueue()
        for _ in range(_DECODES_AT_ONCE[backend]):
            self._idle.put((BatchState(self._handle), torch.cuda.Stream(device, priority=-1)))

    def decode(self, jpegs: Staged, images: Staged) -> None:
        """Decode into `images`, waiting for a turn first and for the result afterwards."""
        addresses, lengths = (jpegs[name].astype(np.uint64) for name in ("address", "length"))
        state, stream = self._idle.get()
        try:
            state.decode(addresses, lengths, images, stream.cuda_stream)
            wait_for(stream)
        except DecodeError:
            wait_for(stream)
            state.renew()
            raise
        finally:
            self._idle.put((state, stream))

    def enter_thread(self) -> None:
        checked(driver.cuCtxSetCurrent(self._context))
        # Otherwise our calls would break a CUDA graph capture on the training thread.
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(driver.cuThreadExchangeStreamCaptureMode(relaxed))

    def kernel(self, dtype: torch.dtype) -> FinishKernel:
        with self._lock:
            if dtype not in self._kernels:
                self._kernels[dtype] = FinishKernel(dtype, self.device)
            return self._kernels[dtype]


class NvjpegDecoder:
    def __init__(self, session: Session) -> None:
        session.enter_thread()
        self._session = session
        self._pixels = torch.empty(0, dtype=torch.uint8, device=session.device)
        self._images = np.zeros(0, IMAGE)

    def decode(self, staged: Staged, target: Target) -> None:
        self._session.enter_thread()
        jpegs = staged[staged["length"] > 0]
        self._images = self._lay_out(jpegs)
        self._session.decode(jpegs, self._images)

    def assemble(self, staged: Staged, rest: torch.Tensor, target: Target) -> torch.Tensor:
        session = self._session
        session.enter_thread()
        kernel = session.kernel(target.dtype)
        width, height = target.size
        with torch.cuda.stream(session.output_stream):
            finished = torch.empty_like(rest, device=session.device)
            for run in runs_left_to_cpu(staged):
                finished[run].copy_(rest[run], non_blocking=True)
            samples = torch.from_numpy(self._samples(staged, finished, target).view(np.uint8))
            images = torch.empty(
                (len(staged), 3, height, width),
                dtype=target.dtype,
                device=session.device,
                memory_format=target.placement.image_format,
            )
            kernel.launch(
                samples.pin_memory().to(session.device, non_blocking=True), images, target
            )
        wait_for(session.output_stream)
        return images

    def _lay_out(self, jpegs: Staged) -> Staged:
        """Give each image its place in this decoder's GPU memory."""
        widths, heights = jpegs["size"].astype(np.int64).T
        pitches = -(-3 * widths // _PITCH_ALIGNMENT) * _PITCH_ALIGNMENT
        ends = np.cumsum(pitches * heights)
        if (needed := int(ends[-1])) > len(self._pixels):
            with torch.cuda.stream(self._session.output_stream):
                self._pixels = self._pixels.new_empty(needed + needed // 2)
            wait_for(self._session.output_stream)  # The block's last user may still be running.
        images = np.zeros(len(jpegs), IMAGE)
        images["channel"][:, 0] = self._pixels.data_ptr() + ends - pitches * heights
        images["pitch"][:, 0] = pitches
        return images

    def _samples(self, staged: Staged, finished: torch.Tensor, target: Target) -> Staged:
        """The kernel's view of the batch. What the CPU finished passes through unchanged."""
        samples, on_gpu = np.zeros_like(staged), staged["length"] > 0
        samples["address"] = finished.data_ptr() + np.arange(len(staged)) * finished.stride(0)
        samples["length"] = finished.stride(1)
        samples["crop_size"] = samples["resized"] = target.size
        if on_gpu.any():
            samples[on_gpu] = staged[on_gpu]
            samples["address"][on_gpu] = self._images["channel"][:, 0]
            samples["length"][on_gpu] = self._images["pitch"][:, 0]
        return samples
