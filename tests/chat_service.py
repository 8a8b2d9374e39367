"""A chat service on loopback, whose faults a test scripts."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from project import TOPICS

KEY = "sk-test-Zq81mXv7Lw3Tn5Ry9Kc2"
USAGE = {"prompt_tokens": 100, "completion_tokens": 4, "total_tokens": 104}
PRICES = {"million_input_tokens": 10, "million_output_tokens": 50}
USD_A_REQUEST = 0.0012


@dataclass
class Response:
    body: object  # JSON or text. With None the connection is dropped.
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0


def completion(content, finish="stop", usage=USAGE, delay=0, model="mock-1", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish}
    return Response({"model": model, "choices": [choice], "usage": usage}, delay=delay)


def error(status, message="", code=None, headers=None):
    return Response({"error": {"message": message, "code": code}}, status, headers or {})


def right_label(body):
    words = set(body["messages"][-1]["content"].rpartition("Text:")[2].split())
    return max(TOPICS, key=lambda topic: len(words & set(TOPICS[topic].split())))


def cutting(context, middle=False, written=1, **more):
    """An `answer` that drops messages until the rest fit, and then words, as Ollama does."""

    def answer(body):
        sizes = [len(message["content"].split()) + 4 for message in body["messages"]]
        while sum(sizes) > context and len(sizes) > 1:
            del sizes[middle * (len(sizes) - 1) // 2]
        usage = {"prompt_tokens": min(sum(sizes), context), "completion_tokens": written}
        return Response(completion(right_label(body), usage=usage).body | more)

    return answer


class ChatService:
    """Each request takes the next of `script`, and once that is empty what `answer` gives."""

    def __init__(self):
        self.script, self.bodies, self.headers, self.paths = [], [], [], []
        self.answer = lambda body: completion(right_label(body))
        self.keep_alive, self.ports = False, []
        service = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = property(lambda _: "HTTP/1.1" if service.keep_alive else "HTTP/1.0")

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                service.bodies.append(body)
                service.headers.append({k.lower(): v for k, v in self.headers.items()})
                service.paths.append(self.path)
                service.ports.append(self.client_address[1])
                response = service.script.pop(0) if service.script else service.answer(body)
                time.sleep(response.delay)
                if response.body is not None:
                    with suppress(ConnectionError):
                        self.reply(response)

            def reply(self, response):
                is_text = isinstance(response.body, str)
                data = (response.body if is_text else json.dumps(response.body)).encode()
                self.send_response(response.status)
                headers = {"content-type": "application/json", "content-length": len(data)}
                for name, value in (headers | response.headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.backbone = {"api": self.url, "model": "mock", "key_env": "MOCK_KEY"}
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
