"""Asking ahead and compression change how a list arrives, and never what is in it."""

import gzip
import json

import pytest

from podsluice.kube import paths
from podsluice.kube.client import ApiError
from podsluice.kube.listing import Listing
from podsluice.model import wire
from tests.support.scripted_api import refuse, reply


def serve(api, sizes, responses=None):
    def page(_):
        params = api.requests[-1].params
        first = int(params.get("continue", 0))
        end = min(first + int(params["limit"]), len(sizes))
        items = [{"metadata": {"name": str(n)}, "x": "x" * sizes[n]} for n in range(first, end)]
        metadata = {"continue": str(end) * (end < len(sizes)), "resourceVersion": "7"}
        text = json.dumps({"metadata": metadata, "items": items}, separators=(",", ":"))
        answer = reply(gzip.compress(text.encode(), 1), headers={"Content-Encoding": "gzip"})
        if responses is not None:
            responses.append(answer)
        return answer

    api.script("GET", paths.PODS, page, forever=True)
    return page


def asked(api):
    return [(int(r.params.get("continue", 0)), int(r.params["limit"])) for r in api.requests]


def test_the_next_page_is_asked_for_early_and_only_once(api):
    serve(api, [10] * 1600)
    listing = Listing(api, paths.PODS, wire.Stored)
    asked_by = {item.metadata.name: len(api.requests) for item in listing}
    assert list(asked_by) == [str(n) for n in range(1600)]
    assert asked_by["500"] == 3
    assert asked(api) == [(0, 500), (500, 500), (1000, 500), (1500, 500)]
    assert listing.version == "7"


@pytest.mark.parametrize("size", [20_000, 40_000], ids=["large", "too large"])
def test_a_page_asked_for_in_vain_loses_and_repeats_nothing(api, size):
    sizes, responses = [10] * 500 + [size] * 500 + [10] * 1000, []
    serve(api, sizes, responses)
    names = [item.metadata.name for item in Listing(api, paths.PODS, wire.Stored)]
    assert names == [str(n) for n in range(len(sizes))]
    assert asked(api)[2] == (1000, 500)
    assert asked(api)[3][1] < 500
    assert all(response.closed for response in responses)


def test_a_list_that_is_given_up_leaves_no_answer_open(api):
    serve(api, [10] * 1600, responses := [])
    assert any(item.metadata.name == "600" for item in Listing(api, paths.PODS, wire.Stored))
    assert [response.closed for response in responses] == [True] * 3


def test_a_refused_page_fails_the_list_and_sets_no_version(api):
    page = serve(api, [10] * 1600)
    api.script("GET", paths.PODS, page, page, refuse(410))
    listing = Listing(api, paths.PODS, wire.Stored)
    with pytest.raises(ApiError, match="410"):
        list(listing)
    assert listing.version == ""


def test_damaged_compression_is_an_api_error(api):
    api.script("GET", paths.PODS, lambda _: reply(b"{}", headers={"Content-Encoding": "gzip"}))
    with pytest.raises(ApiError, match="the stream broke"):
        list(Listing(api, paths.PODS, wire.Stored))
