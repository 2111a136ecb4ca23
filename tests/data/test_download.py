"""Downloads, from a server on loopback."""

import hashlib
import os
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pooch
import pytest
from support import write_idx

import boldsam
from boldsam.data import download, load
from boldsam.errors import InputError

IMAGES = "train-images-idx3-ubyte.gz"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The arrays that the mirror serves as MNIST, and the paths that it has been asked for."""
    folder, requests = tmp_path / "mirror" / "mnist", []
    arrays = write_idx(folder)
    sums = {path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in folder.iterdir()}
    remote = download.REMOTES["mnist"]
    assert sums.keys() == remote.md5.keys()
    monkeypatch.setitem(download.REMOTES, "mnist", remote._replace(md5=sums))

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["User-Agent"] == f"boldsam/{boldsam.__version__}":
                return super().do_GET()
            self.send_error(403)  # As Zenodo does to a client that does not name itself.

        def log_message(self, *arguments):
            requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("BOLDSAM_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield arrays, requests
        server.shutdown()


def test_a_data_set_is_downloaded_once_with_progress(served, capsys, monkeypatch):
    monkeypatch.setattr(pooch.get_logger().handlers[0], "stream", sys.stderr)
    arrays, requests = served
    for spelling in ("mnist", "MNIST"):
        images = load(spelling).train.inputs[..., 0]
        np.testing.assert_array_equal(images, arrays["train-images-idx3-ubyte"])
    assert len(requests) == 4
    printed = capsys.readouterr()
    assert IMAGES in printed.err and "100%" in printed.err and not printed.out


def test_a_damaged_copy_is_downloaded_again(served):
    load("mnist")
    os.truncate(f"cache/mnist/{IMAGES}", 10)
    assert len(load("mnist").train) == 40
    assert served[1][4:] == [f"/mnist/{IMAGES}"]


def test_a_file_with_the_wrong_sum_is_not_kept(served):
    os.truncate(f"mirror/mnist/{IMAGES}", 10)
    with pytest.raises(InputError, match="md5 sum is wrong"):
        load("mnist")
    assert not Path("cache/mnist", IMAGES).exists()


def test_a_failed_download_says_where_the_file_goes(served):
    os.remove(f"mirror/mnist/{IMAGES}")
    with pytest.raises(InputError, match=rf"cannot download .*{IMAGES}.*put the file in"):
        load("mnist")
