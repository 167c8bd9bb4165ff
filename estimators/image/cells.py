"""The geometry of the network's input, which training and inference share."""

import numpy as np

SIDE_PX = 128
CELL_PX = 8
CELLS = SIDE_PX // CELL_PX
_AXIS = np.arange(CELLS) * CELL_PX + (CELL_PX - 1) / 2
CENTRES = np.stack(np.meshgrid(_AXIS, _AXIS), axis=2).reshape(-1, 2)
