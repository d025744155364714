"""Installs the peers, each in an environment of its own under build/, and runs Triton and mosec on loopback."""

import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import ROOT, Process, eventually, free_port, get

HERE = Path(__file__).parent
PACKAGES = {"triton": "nvidia-pytriton==0.7.0", "mosec": "mosec==0.9.8", "llama": "llama-cpp-python==0.3.38"}
TRITON_MODEL = """
backend: "python"
max_batch_size: 256
input { name: "fix" data_type: TYPE_FP64 dims: 2 }
output { name: "p" data_type: TYPE_FP32 dims: 5 }
instance_group { kind: KIND_CPU }
sequence_batching { max_sequence_idle_microseconds: 3600000000 oldest { max_candidate_sequences: 100000 } }
"""


def environment(kind):
    folder = ROOT / "build/peers" / kind
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", PACKAGES[kind], "onnxruntime"], check=True)
        (folder / "installed").touch()
    return folder


@contextmanager
def running(command, is_ready, **variables):
    with Process() as server:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        server.process = subprocess.Popen(list(map(str, command)), env=os.environ | variables, **quiet)
        eventually(lambda: get(is_ready), 30)
        yield


@contextmanager
def triton(site):
    version, port, known = sysconfig.get_python_version(), free_port(), {}
    packages = environment("triton") / f"lib/python{version}/site-packages"
    home, url = packages / "pytriton/tritonserver", f"http://127.0.0.1:{port}/v2/models/step"

    async def ask(http, event):
        sequence = {
            "sequence_start": event["agent"] not in known,
            "sequence_id": known.setdefault(event["agent"], len(known) + 1),
        }
        fix = {"name": "fix", "shape": [1, 2], "datatype": "FP64", "data": [event["lat"], event["lon"]]}
        async with http.post(f"{url}/infer", json={"parameters": sequence, "inputs": [fix]}) as response:
            return (await response.json())["outputs"][0]["data"]

    with TemporaryDirectory() as models:
        (model := Path(models, "step/1")).mkdir(parents=True)
        paths = f"import sys; sys.path[:0] = {[str(HERE), str(packages)]}"
        (model / "model.py").write_text(f"{paths}; from step import TritonPythonModel")
        shutil.copy(home / f"python_backend_stubs/{version}/triton_python_backend_stub", home / "backends/python")
        model.with_name("config.pbtxt").write_text(TRITON_MODEL)
        options = {"model-repository": models, "backend-directory": home / "backends", "http-address": "127.0.0.1"}
        options |= {"http-port": port, "allow-grpc": "false", "allow-metrics": "false", "http-thread-count": 1}
        command = [home / "bin/tritonserver", *(f"--{name}={value}" for name, value in options.items())]
        libraries = f"{sysconfig.get_config_var('LIBDIR')}:{packages / 'nvidia_pytriton.libs'}"
        variables = {"LD_LIBRARY_PATH": libraries, "PYTHONHOME": sys.base_prefix}
        with running(command, f"{url}/config", SITE=str(site), **variables):
            yield ask


@contextmanager
def mosec(site):
    url = f"http://127.0.0.1:{(port := free_port())}"

    async def ask(http, event):
        async with http.post(f"{url}/inference", json=event) as response:
            return await response.json(content_type=None)

    command = [environment("mosec") / "bin/python", HERE / "in_mosec.py", "--address", "127.0.0.1", "--port", port]
    with running([*command, "--timeout", 60_000, "--log-level", "error"], url, SITE=str(site)):
        yield ask


SERVERS = {"triton": triton, "mosec": mosec}
