"""What can go wrong on a device."""


class DeviceError(RuntimeError):
    """No GPU can do work that must run on one, or a result was lost with its GPU.

    It is a `RuntimeError`. Its message names the cause.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> with gl.testing.simulated_devices(count=0), gl.policy_context(mode="gpu"):
    ...     try:
    ...         gl.gram(np.ones((10, 2)))
    ...     except gl.DeviceError:
    ...         print("no GPU")
    no GPU
    """


class DeviceFault(Exception):
    """A device refused a command. Only these start a failover, and none reaches the user."""


class OutOfDeviceMemory(DeviceFault):
    """The device is still sound: less work at a time may succeed."""


class DeviceLost(DeviceFault):
    """Nothing on the device can be trusted again."""


class Unsupported(DeviceLost):
    """One of NVIDIA's libraries does not work with this driver or card."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    def __str__(self) -> str:
        return f"{self.cause}; to mend it: {self.fix}"
