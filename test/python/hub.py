"""Fetches published models for the tests, which are skipped offline."""

import pytest


def download(repository, name):
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(repository, name)
    except Exception as error:  # the client has many kinds for being offline
        pytest.skip(f"cannot download {repository}: {type(error).__name__}")
