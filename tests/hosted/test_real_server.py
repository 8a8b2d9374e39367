"""`transformers serve` on loopback, beside the same model loaded locally."""

import json
import socket
import sys

import pyarrow.parquet as pq
import pytest
from project import wait_for

from carbonbench.backbones import registry
from carbonbench.backbones.hosted.settings import Service
from carbonbench.backbones.spec import Runtime
from carbonbench.core.errors import UserError
from carbonbench.core.process_group import GuardedProcess
from carbonbench.metering.ledger import Ledger
from carbonbench.results.layout import PREDICTIONS

pytestmark = pytest.mark.slow
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def backbone():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", MODEL]
    options = f"--host 127.0.0.1 --port {port} --device cpu --dtype float32 --max-model-len 512"
    server = GuardedProcess([*command, *options.split()])

    def listens():
        assert server.process.poll() is None, "the server has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listens, 900)
        yield {"api": f"http://127.0.0.1:{port}/v1", "model": MODEL}
    finally:
        server.kill()


def test_it_writes_and_counts_as_the_local_model_does(project, backbone):
    project.task |= {"episodes": 1, "shots": 1}
    local = {"backbone": MODEL, "decoding": "generate", "template": "label_only"}
    project.study["methods"] = {
        "served": {"method": "icl", "backbone": backbone},
        "local": {"method": "icl", **local},
    }
    log = project.run_jobs()
    rows = pq.read_table(project.results / PREDICTIONS).to_pylist()
    served, local = (json.loads(row["artefacts"])["replies"] for row in rows)
    assert served == local and all(served)
    assert log.tokens_stateless[0] == log.tokens_stateless[1] > 0


def test_its_own_cut_offs_and_errors_are_understood(backbone):
    def ask(text, max_tokens, **settings):
        spec = registry.resolve_hosted(Service.model_validate(backbone | settings))
        model = registry.load(spec, Runtime(), Ledger())
        return model.send([{"role": "user", "content": text}], max_tokens, 0)

    for field in ("max_tokens", "max_completion_tokens"):
        reply = ask("Tell me a story.", 2, limit_field=field)
        assert (reply.ending, reply.output) == ("cut_off", 2)
    assert ask("word " * 600, 2).ending == "too_long"
    with pytest.raises(UserError, match="Check `model`"):
        ask("a", 2, model="another")
    with pytest.raises(UserError, match="base URL"):
        ask("a", 2, api=backbone["api"].removesuffix("/v1"))
