"""Real llama.cpp servers. `make test-real` installs the program, makes the model and runs this folder."""

import contextlib
import http.client

import pytest

from scripts import programs
from tests.support.processes import ROOT, Process, free_port

GGUF = ROOT / ".cache" / "smollm2.gguf"


class LlamaServer(Process):
    """Serves SmolLM2-135M on one thread. Its only cache is its slots, each with a prompt of up to `context` tokens."""

    def __init__(self, directory, *flags, slots=1, context=2048):
        program = programs.find("llama-server")
        assert program and GGUF.exists(), "llama-server or its model is missing; `make test-real` provides both"
        self.model = "smol"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/v1"
        command = [program, "--model", GGUF, "--alias", self.model, "--host", "127.0.0.1", "--port", self.port]
        command += ["--threads", 1, "--parallel", slots, "--ctx-size", slots * context, "--metrics"]
        # By default a displaced prompt is restored from RAM, which would hide bad routing.
        command += ["--cache-ram", 0]
        # At the default of 0.1, the chat template alone can win a short new prompt the slot of another conversation.
        command += ["--slot-prompt-similarity", 0.3]
        super().__init__([*command, *flags], directory, {"OMP_NUM_THREADS": 1, "MKL_NUM_THREADS": 1})

    def is_healthy(self):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)) as connection:
            try:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
            except OSError:
                return False


@pytest.fixture
def llama_servers(tmp_path_factory):
    """`llama_servers(count, *flags, slots=, context=)` starts that many servers, with empty caches."""
    with contextlib.ExitStack() as stack:

        def start(count, *flags, **options):
            servers = [
                stack.enter_context(LlamaServer(tmp_path_factory.mktemp("llama"), *flags, **options))
                for _ in range(count)
            ]
            for server in servers:
                server.wait_for(server.is_healthy, "the model to load")
            return servers

        yield start
