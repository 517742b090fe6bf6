"""A batch from a loader to its rank, in a file in memory. It needs no room in /dev/shm.

The file has the tensors' bytes, then the pickle of all else, then where that pickle starts.
"""

import io
import os
import pickle
from typing import IO, Any

import torch

from .encoding import memory_of, plain


def write(value: object) -> IO[bytes]:
    file = open(os.memfd_create("orchestrator-batch"), "wb")

    class Pickler(pickle.Pickler):
        def persistent_id(self, each: Any) -> object:
            if type(each) is not torch.Tensor or each.layout != torch.strided or each.is_nested:
                return None
            start, tensor = file.tell(), plain(each)
            file.write(memory_of(tensor))
            return start, tuple(tensor.shape), tensor.dtype

    rest = io.BytesIO()
    Pickler(rest, pickle.HIGHEST_PROTOCOL).dump(value)
    file.write(rest.getvalue() + file.tell().to_bytes(8))
    file.flush()
    return file


def read(file: IO[bytes]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: Any) -> torch.Tensor:
            start, shape, dtype = place
            # A copy, since a mapping would hold a descriptor for as long as anyone keeps a tensor.
            tensor = torch.empty(shape, dtype=dtype)
            file.seek(start)
            file.readinto(memory_of(tensor))  # type: ignore[attr-defined]
            return tensor

    file.seek(-8, os.SEEK_END)
    file.seek(int.from_bytes(file.read()))
    return Unpickler(io.BytesIO(file.read())).load()
