"""Long lists from the real API server."""

from concurrent.futures import ThreadPoolExecutor

import yaml

from podsluice.kube import paths
from podsluice.kube.client import connect
from podsluice.kube.listing import Listing
from podsluice.model import wire


def names_and_encodings(api, path, monkeypatch):
    encodings, plain_open = [], api.open

    def noting_open(*arguments, **options):
        response = plain_open(*arguments, **options)
        encodings.append(response.headers.get("Content-Encoding"))
        return response

    monkeypatch.setattr(api, "open", noting_open)
    listing = Listing(api, path, wire.Stored, {"labelSelector": "listed"})
    return [item.metadata.name for item in listing], encodings


def test_a_list_is_compressed_unless_the_kubeconfig_says_no(cluster, tmp_path, monkeypatch):
    path, names = paths.config_maps(cluster.namespace), [f"map-{n:04}" for n in range(1001)]

    def create(name):
        metadata = {"name": name, "labels": {"listed": ""}}
        cluster.api.create(path, {"metadata": metadata, "data": {"text": "x" * 300}})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, names))
    kubeconfig = cluster.plane.kubeconfig
    # The last page is too small for the server to compress.
    assert names_and_encodings(connect(kubeconfig), path, monkeypatch) == (
        names,
        ["gzip", "gzip", None],
    )

    config = yaml.safe_load(kubeconfig.read_text())
    config["clusters"][0]["cluster"]["disable-compression"] = True
    (plain := tmp_path / "config").write_text(yaml.safe_dump(config))
    assert names_and_encodings(connect(plain), path, monkeypatch) == (names, [None] * 3)
