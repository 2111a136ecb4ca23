"""Draw every corruption at every severity: python results/corruption_sheet.py FILE.png"""

import sys

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_sample_image

from boldsam.data import CORRUPTIONS, corrupt

photograph = Image.fromarray(load_sample_image("china.jpg")[:, :427])
images = np.asarray(photograph.resize((32, 32), Image.Resampling.LANCZOS))[None]

figure = Figure((12, 6), layout="constrained")
for axes, name in zip(figure.subplots(5, 3).flat, CORRUPTIONS, strict=True):
    strip = [images[0], *(corrupt(images, name, severity)[0] for severity in range(1, 6))]
    gaps = [np.pad(image, ((0, 0), (0, 1), (0, 0)), constant_values=255) for image in strip]
    axes.imshow(np.hstack(gaps), interpolation="nearest")
    axes.set_title(name, loc="left")
    axes.axis("off")
figure.savefig(sys.argv[1], dpi=100)
