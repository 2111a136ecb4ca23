"""Downloading the named data sets, and checking their sums."""

import os
from pathlib import Path
from typing import NamedTuple

import pooch

from boldsam._core.files import cache_folder
from boldsam._core.version import __version__
from boldsam.errors import InputError

# Zenodo answers 403 to the default User-Agent of requests, and asks each client to name itself.
_HEADERS = {"User-Agent": f"boldsam/{__version__}"}


class Remote(NamedTuple):
    address: str
    md5: dict[str, str]
    classes: tuple[str, ...] = ()  # For files that do not name their own.


REMOTES = {
    "mnist": Remote(
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": Remote(
        # S3's website endpoints have no https.
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
        (
            *("t-shirt/top", "trouser", "pullover", "dress", "coat"),
            *("sandal", "shirt", "sneaker", "bag", "ankle boot"),
        ),
    ),
    "cifar10": Remote(
        "https://www.cs.toronto.edu/~kriz",
        {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"},
    ),
    "cifar100": Remote(
        "https://www.cs.toronto.edu/~kriz",
        {"cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"},
    ),
}

RELEASES = {
    "cifar10-c": Remote(
        "https://zenodo.org/record/2535967/files",
        {"CIFAR-10-C.tar": "56bf5dcef84df0e2308c6dcbcbbd8499"},
    ),
    "cifar100-c": Remote(
        "https://zenodo.org/record/3555552/files",
        {"CIFAR-100-C.tar": "11f0ed0f1191edbf9fa23466ae6021d3"},
    ),
}

# Debian's packages compress the files anew, so these are checked by the sum of their content.
SYSTEM_COPIES = {
    "fashion-mnist": (
        Path("/usr/share/datasets/fashion-mnist"),
        "ece172613115fb18b120bec8f6c02271af90b8b8f0a5af5c51cbd5ceed68e619",
    )
}


def fetch(name: str) -> Path:
    """Download a named data set's files unless they are cached, and return the first one's path."""
    remote = (REMOTES | RELEASES)[name]
    mirror = os.environ.get("BOLDSAM_MIRROR")
    address = f"{mirror.rstrip('/')}/{name}" if mirror else remote.address
    folder = cache_folder() / name
    downloader = pooch.HTTPDownloader(progressbar=True, headers=_HEADERS)
    for file, md5 in remote.md5.items():
        url = f"{address}/{file}"
        try:
            pooch.retrieve(url, f"md5:{md5}", file, folder, downloader=downloader)
        except (OSError, ValueError) as error:
            wrong_sum = "does not match" in str(error)
            cause = "its md5 sum is wrong" if wrong_sum else getattr(error, "strerror", None)
            raise InputError(
                f"cannot download {url} ({cause or type(error).__name__}): try again, put the "
                f"file in {folder}, or give the data by path"
            ) from error
    return folder / next(iter(remote.md5))
