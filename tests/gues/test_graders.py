"""Every form of black box, and every form of answer."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gues
import numpy as np
import psutil
import pytest
import timm
import torch
import urllib3
from gues import Calling, InputError
from gues.io import server
from gues.io.graders import open_grader
from gues.synthetic import Camera, write_fundi
from onnx import TensorProto, helper, save
from PIL import Image
from scipy.special import softmax

IMAGES = np.random.default_rng(0).integers(256, size=(2, 16, 16, 3), dtype=np.uint8)
P = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])


def answer(value, **calling):
    return open_grader(lambda images: value, Calling(**calling), "cpu")(IMAGES)


@pytest.mark.parametrize(
    ("value", "calling", "expected"),
    [
        (P.tolist(), {}, P),
        (100 * P, {}, P),
        (np.log(P) + 5, {}, P),
        (np.log(P), {}, P),
        ([0.25, 0.5], {"answers": "probabilities"}, [[0.75, 0.25], [0.5, 0.5]]),
        ([0, np.log(3)], {"answers": "logits"}, [[0.5, 0.5], [0.25, 0.75]]),
        ([0, 3], {}, np.eye(5)[[0, 3]]),
        ([[0.0], [3.0]], {}, np.eye(5)[[0, 3]]),
        (["No_DR", "Severe"], {}, np.eye(5)[[0, 3]]),
        ([1, 3], {"classes": "1,2,3"}, np.eye(3)[[0, 2]]),
        ([1, 0], {"classes": "low, high"}, np.eye(2)[[1, 0]]),
        ([-2.1, 4.9], {"classes": "1,2,3,4,5", "answers": "grades"}, np.eye(5)[[0, 4]]),
        ([{"b": 0.25, "a": 0.75}] * 2, {"classes": "a,b"}, [[0.75, 0.25]] * 2),
        ({"embedding": np.ones((2, 7)), "probabilities": P}, {}, P),
        ({"grade": [0, 3], "score": [0.9, 0.8]}, {}, np.eye(5)[[0, 3]]),
        ({"logits": torch.tensor(np.log(P), requires_grad=True), "label": [0, 2]}, {}, P),
        ([{"grade": 3, "confidence": 0.5}] * 2, {}, np.eye(5)[[3, 3]]),
        ([{"label": "b", "probs": {"b": 0.75, "a": 0.25}}] * 2, {"classes": "a,b"}, [[0.25, 0.75]] * 2),
        (torch.tensor([[0.25, 0.75]] * 2, dtype=torch.bfloat16), {}, [[0.25, 0.75]] * 2),
        ([-0.7, 2.6], {"answers": "grades"}, np.eye(5)[[0, 3]]),
    ],
)
def test_answers(value, calling, expected):
    np.testing.assert_allclose(answer(value, **calling), expected)


@pytest.mark.parametrize(
    ("value", "calling", "message"),
    [
        ([0.25, 0.5], {}, "--answers"),
        ([[0.9, 0.8, 0.1]] * 2, {}, "--answers"),
        ([0, 5], {}, "answered '5'"),
        ([-1, 2], {}, "answered '-1'"),
        (P[:1], {}, "a row each"),
        (None, {}, "a row each"),
        (P * np.nan, {}, "NaN"),
        (P, {"classes": "a,b"}, "3 outputs"),
        ({"first": P, "second": P}, {}, "first, second"),
        (np.log(P), {"answers": "probabilities"}, "add up"),
    ],
)
def test_doubtful_answers_are_refused(value, calling, message):
    with pytest.raises(InputError, match=message):
        answer(value, **calling)


def test_the_first_answer_names_the_classes_and_a_guess_is_not_stretched():
    named = open_grader(lambda images: [{"Mild": 0.0, "No_DR": 1.0}] * 2, Calling(), "cpu")
    named(IMAGES)
    assert (named.classes, named.grades.tolist()) == (("Mild", "No_DR"), [1, 0])
    answers = iter([[0.0, 1.0], [0.2, 0.9]])
    (binary := open_grader(lambda images: next(answers), Calling(), "cpu"))(IMAGES)
    with pytest.raises(InputError, match="--answers"):
        binary(IMAGES)


@pytest.mark.parametrize("precision", [torch.float16, torch.bfloat16, torch.float64])
def test_a_module_in_another_precision_with_named_outputs(precision):
    class Means(torch.nn.Linear):
        def forward(self, x):
            return {"features": x.flatten(1), "logits": super().forward(x.mean((2, 3)))}

    logits = (module := Means(3, 4))(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255)["logits"].detach()
    said = open_grader(module.to(precision), Calling(pixels="unit", answers="logits"), "cpu")(IMAGES)
    np.testing.assert_allclose(said, softmax(logits, axis=1), atol=5e-3)


@pytest.mark.parametrize(("kind", "error"), [(TensorProto.FLOAT, 1e-5), (TensorProto.FLOAT16, 1e-3)])
def test_onnx_with_floats_must_be_told_their_scale_and_moves_with_its_stream(kind, error, tmp_path):
    ports = [helper.make_tensor_value_info(n, kind, s) for n, s in (("x", [1, 3, 16, 16]), ("y", [1, 3]))]
    node = helper.make_node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)
    graph = helper.make_graph([node], "means", ports[:1], ports[1:])
    save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), file := tmp_path / "m.onnx"
    )
    with pytest.raises(InputError, match="--pixels"):
        open_grader(file, Calling(), "cpu")
    calling = Calling(pixels="imagenet", answers="logits")
    logits = (IMAGES.mean((1, 2)) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    np.testing.assert_allclose(open_grader(file, calling, "cpu")(IMAGES), softmax(logits, axis=1), atol=error)

    gues.adapt(file, target := write_fundi(tmp_path / "eyes", 3, Camera()), tmp_path / "out", calling=calling)
    tmp_path = tmp_path.rename(f"{tmp_path}-moved")
    target, file = tmp_path / "eyes", tmp_path / "m.onnx"
    gues.predict(tmp_path / "out", target, tmp_path / "again.csv")
    assert sorted((tmp_path / "again.csv").read_text().split()) == sorted(
        (tmp_path / "out/predictions.csv").read_text().split()
    )
    file.write_bytes(file.read_bytes().replace(b"means", b"other"))
    gues.predict(tmp_path / "out", target, tmp_path / "carried.csv")
    assert (tmp_path / "carried.csv").read_text() == (tmp_path / "again.csv").read_text()
    with pytest.raises(InputError, match="not the grader"):
        gues.predict(tmp_path / "out", target, tmp_path / "changed.csv", grader=file)


@contextmanager
def mock_server(*replies):
    """Each reply is a status or "slow". The last one repeats."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            count = len(json.loads(self.rfile.read(int(self.headers["content-length"])))["inputs"])
            reply = replies[min(len(requests), len(replies) - 1)]
            requests.append((self.path, self.headers["authorization"]))
            if reply == "slow":
                return time.sleep(0.3)
            self.send_response(reply)
            self.send_header("location", "/elsewhere")
            self.end_headers()
            return self.wfile.write(json.dumps({"predictions": [{"a": 0.25, "b": 0.75}] * count}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{mock.server_port}", requests
        mock.shutdown()


@pytest.mark.parametrize(
    ("replies", "tries", "message"),
    [
        ((503,), 4, "status 503"),
        (("slow",), 4, "ReadTimeout"),
        ((400,), 1, "status 400"),
        ((307, 200), 1, "status 307"),
    ],
)
def test_retries_are_bounded_and_no_redirect_is_followed(replies, tries, message, monkeypatch):
    monkeypatch.setattr(server, "RETRIES", server.RETRIES.new(backoff_factor=0))
    with mock_server(*replies) as (address, requests), pytest.raises(InputError, match=message) as refusal:
        open_grader(f"http://me:secret@{address}?key=secret", Calling(timeout=0.2), "cpu")(IMAGES)
    assert [path for path, _ in requests] == ["/invocations?key=secret"] * tries
    assert "secret" not in str(refusal.value)


def test_a_folder_holds_no_credential_and_sends_nothing_by_itself(tmp_path):
    target, out, calling = write_fundi(tmp_path / "eyes", 2, Camera()), tmp_path / "out", Calling(size=16)
    with mock_server(503, 200) as (address, requests):
        gues.adapt(url := f"http://me:secret@{address}/invocations?key=secret", target, out, calling=calling)
        assert requests[-1][1] == "Basic bWU6c2VjcmV0"
        requests.clear()
        with pytest.raises(InputError, match="--grader"):
            gues.predict(out, target, tmp_path / "p.csv")
        assert not requests
        gues.predict(out, target, tmp_path / "p.csv", grader=url)
    assert not any(b"secret" in file.read_bytes() for file in out.iterdir())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [None, "images"])
@pytest.mark.parametrize(("dtype", "pixels", "white"), [("uint8", None, 1), ("float32", "unit", 255)])
def test_mlflow_hands_the_model_the_type_of_its_signature(name, dtype, pixels, white, monkeypatch):
    from mlflow.pyfunc.scoring_server import infer_and_parse_data
    from mlflow.types import Schema, TensorSpec

    def request(self, method, url, json, **_):
        seen.append(infer_and_parse_data(json, Schema([TensorSpec(np.dtype(dtype), (-1, 16, 16, 3), name)])))
        return urllib3.HTTPResponse(b'{"predictions": [1, 2]}', status=200)

    seen = []
    monkeypatch.setattr(urllib3.PoolManager, "request", request)
    open_grader("http://127.0.0.1", Calling(pixels=pixels), "cpu")(IMAGES)
    np.testing.assert_allclose(seen[0][name] if name else seen[0], (IMAGES / white).astype(dtype), strict=True)


MLFLOW_MODEL = """
import mlflow

class Means(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        assert model_input.dtype == "uint8"
        return {"embedding": model_input.max((1, 2)), "logits": model_input.mean((1, 2))}

mlflow.models.set_model(Means())
"""


@pytest.mark.filterwarnings("ignore")
def test_a_real_mlflow_model_server(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("PATH", sys.executable.rpartition("/")[0], prepend=":")
    monkeypatch.chdir(tmp_path)
    import mlflow

    (tmp_path / "means.py").write_text(MLFLOW_MODEL)
    signature = mlflow.models.infer_signature(IMAGES)
    mlflow.pyfunc.save_model("model", python_model="means.py", signature=signature, pip_requirements=[])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = f"-m mlflow models serve -m model --env-manager local --host 127.0.0.1 --port {port}".split()
    with subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as serving:
        try:
            urllib3.request(
                "GET", f"http://127.0.0.1:{port}/ping", retries=urllib3.Retry(240, backoff_factor=1, backoff_max=0.5)
            )
            said = open_grader(f"http://127.0.0.1:{port}", Calling(), "cpu")(IMAGES)
        finally:
            for process in [*psutil.Process(serving.pid).children(recursive=True), serving]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
    np.testing.assert_allclose(said, softmax(IMAGES.mean((1, 2)), axis=1))


def test_a_timm_folder_grades_with_its_own_preprocessing_and_names(tmp_path):
    network, names = timm.create_model("test_resnet", num_classes=3).eval(), ["none", "mild", "severe"]
    timm.models.save_for_hf(network, tmp_path / "own", {"label_names": names}, safe_serialization=True)
    images = np.random.default_rng(0).integers(0, 256, (3, 50, 70, 3), np.uint8)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    expected = network(torch.stack([transform(Image.fromarray(image)) for image in images])).softmax(1).detach()
    said = gues.predict(tmp_path / "own", images)
    assert list(said.classes) == names
    np.testing.assert_allclose(said.scores, expected, atol=1e-5)
