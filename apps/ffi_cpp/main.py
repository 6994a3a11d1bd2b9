"""Uses the library built from kernels.cpp."""

import math
import sys

import numpy as np
from tensmith import ffi

kernels = ffi.load_module(sys.argv[1])

print("add:", kernels.add(1, 2))
print("relu:", kernels.relu(np.array([-1, 2], np.float32)).numpy())
print(f"integrate: {kernels.integrate(math.sin, 0, math.pi, 1000):.4f}")

running = kernels.RunningMean()
for value in 1, 2, 6:
    running.add(value)
print("mean:", running.mean, "of", running.count)
