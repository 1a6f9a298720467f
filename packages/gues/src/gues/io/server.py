"""A grader behind an MLflow model server. Images go to the given address alone: no proxy, and no redirect."""

import os
from typing import Any
from urllib.parse import unquote

import urllib3
from da_core import InputError
from da_core.data import Array

from gues.io.black_box import AnswerError, BlackBox, ServerError, output_of
from gues.io.calling import Calling

MOST_PIXELS, PIXELS_A_REQUEST = 1024**2, 2**20
BUSY = (429, 502, 503, 504)
RETRIES = urllib3.Retry(3, allowed_methods=None, status_forcelist=BUSY, backoff_factor=0.5, raise_on_status=False)
RETRIES.respect_retry_after_header = False


def server_grader(address: str, calling: Calling) -> BlackBox:
    """Its name is the address without anything secret."""
    try:
        url = urllib3.util.parse_url(address)
    except urllib3.exceptions.LocationParseError:
        raise InputError("The model server's address cannot be read. Give it as http://HOST:PORT.") from None
    url = url._replace(path="/invocations" if url.path in (None, "", "/") else url.path)
    name = url._replace(auth=None, query=None, fragment=None).url
    headers = urllib3.make_headers(basic_auth=unquote(url.auth)) if url.auth else {}
    if token := os.environ.get("GUES_TOKEN"):
        headers["authorization"] = f"Bearer {token.strip()}"
    pool = urllib3.PoolManager(headers=headers, timeout=calling.timeout, retries=RETRIES)
    mean, std = calling.scaling(name) if calling.pixels else (0, 1)

    def request(images: Array) -> list[Any]:
        # JSON has no types of numbers: MLflow casts them to the type in the model's signature.
        inputs = ((images - mean) / std if calling.pixels else images).tolist()
        try:
            response = pool.request("POST", url._replace(auth=None).url, json={"inputs": inputs}, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            cause = type(getattr(error, "reason", error)).__name__
            raise ServerError(f"{name}: no answer in 4 tries ({cause}). Check it, or raise --timeout.") from None
        if response.status != 200:
            said = " ".join(response.data[:300].decode(errors="replace").split())
            fault = f"{name}: answered with status {response.status} ({said})."
            if response.status in (400, 413, 422, 500):
                raise AnswerError(f"{fault} It was sent images of shape {images.shape}; --size changes that.")
            cure = "Put a token in GUES_TOKEN." if response.status in (401, 403) else "Check the address."
            raise ServerError(f"{fault} {cure}")
        predictions = response.json()["predictions"]
        return predictions[output_of(predictions, name)] if isinstance(predictions, dict) else predictions

    def ask(images: Array) -> list[Any]:
        if (pixels := images.shape[1] * images.shape[2]) > MOST_PIXELS:
            raise AnswerError(f"{name}: images above 1024 × 1024 are too large to send. Give the model's own --size.")
        step = PIXELS_A_REQUEST // pixels
        return [row for start in range(0, len(images), step) for row in request(images[start : start + step])]

    return BlackBox(name, ask, calling, {"kind": "server", "name": name})
