"""Random weights that depend only on a tensor's name. A hash, unlike numpy's generators, gives them for ever."""

import hashlib
import math

import numpy as np


def noise(name, shape):
    values = np.frombuffer(hashlib.shake_128(name.encode()).digest(math.prod(shape)), np.int8) / 512
    return (values + ("norm" in name.lower() or "ln_" in name) * name.endswith("weight")).reshape(shape)
