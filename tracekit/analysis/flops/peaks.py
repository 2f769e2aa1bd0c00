"""The most FLOP/s that a device can do, as its maker gives it for dense matrices."""

import re

_DTYPES = {
    "float": "float32",
    "double": "float64",
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short int": "int16",
    "int": "int32",
    "long": "int64",
    "long int": "int64",
}

# In TFLOP/s: float32 (with TF32 where the device has it), the 16-bit types, and float8.
# The first that matches holds.
_PEAKS: dict[str, tuple[float, float, float | None]] = {
    "GB200": (1250, 2500, 5000),
    "B200": (1100, 2250, 4500),
    "H[12]00 NVL": (417.5, 835.5, 1671),
    "H100 PCIe": (378, 756, 1513),
    "H100|H200|GH200": (494.7, 989.4, 1978.9),
    "L40S": (183, 362, 733),
    "L4": (60, 121, 242.5),
    "A100|A800": (156, 312, None),
    "A10": (62.5, 125, None),
    "V100-PCIE": (14, 112, None),
    "V100": (15.7, 125, None),
    "T4": (8.1, 65, None),
    "MI300X|MI325X": (653.7, 1307.4, 2614.9),
    "MI300A": (490.3, 980.6, 1961.2),
    "MI210": (45.3, 181, None),
}
_PART_OF_A_DEVICE = re.compile(r"\bMIG\b")


def dtype_name(recorded: str) -> str:
    """torch's name in Python for the C++ type that a trace gives."""
    return _DTYPES.get(recorded) or recorded.removeprefix("c10::").lower()


def peak_of(devices: list[str], dtype: str) -> float | None:
    """That of each of the devices. None unless they are all of one known kind."""
    if len(set(devices)) != 1 or _PART_OF_A_DEVICE.search(devices[0]):
        return None
    for pattern, (single, half, quarter) in _PEAKS.items():
        if re.search(rf"\b(?:{pattern})\b", devices[0]):
            by_dtype = {"float32": single, "float16": half, "bfloat16": half}
            peak = quarter if dtype.startswith("float8") else by_dtype.get(dtype)
            return peak and peak * 1e12
    return None
