"""The base class of the non-NumPy backends."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._backend import Array, Backend
from ._foreign import floats, holds_foreign, is_foreign, to_host

_PASS_BYTES = 2**32  # few kernel launches; fixed, so that a seeded run does not depend on free memory when it is ample
_SHARE_OF_FREE = 0.5


class DeviceBackend(Backend, ABC):
    """Keeps the arrays that grow with the number of constraints in another library, on one of its devices."""

    chunk_entries = 2**28  # large enough that `pass_bytes` is the limit
    survives_fork = False

    @abstractmethod
    def owns(self, array: Any) -> bool:
        """Whether `array` belongs to this backend's library."""

    @abstractmethod
    def free_bytes(self) -> float:
        """Return the free bytes on the device, including those that the library has reserved but is not using."""

    def upload(self, values: NDArray[Any]) -> Array:
        """Move `values` to the device. It must be a new array, since the result may take over its memory."""
        return self.xp.asarray(values, device=self.device)

    def adopt(self, array: Array) -> Array:
        """Convert an array of this library to float64 on this backend's device."""
        return self.xp.asarray(array, dtype=self.xp.float64, device=self.device)

    def asarray(self, values: Any) -> Array:
        if self.owns(values):
            return self.adopt(values)
        if is_foreign(values):
            return self._from_other_library(floats(values))
        if isinstance(values, list | tuple) and holds_foreign(values):
            items = [self.asarray(item) for item in values]
            if len({tuple(item.shape) for item in items}) > 1:
                raise ValueError("the items of the list differ in shape")
            return self.xp.stack(items)
        # A copy can be written to and has no negative strides, and the user's function may overwrite it.
        return self.upload(np.array(values, np.float64, order="C"))

    def _from_other_library(self, array: Any) -> Array:
        if is_foreign(array):
            try:
                return self.adopt(self.xp.from_dlpack(array))
            except (AssertionError, BufferError, RuntimeError, TypeError, ValueError):  # it cannot reach that device
                array = to_host(array)
        return self.asarray(array)

    def indices(self, values: Any) -> Array:
        if self.owns(values):
            return self.xp.astype(values, self.xp.int64, copy=False)
        return self.upload(np.array(values, np.int64, order="C"))

    def pass_bytes(self) -> float:
        return min(_PASS_BYTES, _SHARE_OF_FREE * self.free_bytes())
