"""OpenAI's and Gemini's APIs on loopback, as their specifications describe them."""

import asyncio
import base64
import io
import json
import math
import re
from collections import deque
from contextlib import asynccontextmanager

from aiohttp import web
from PIL import Image

KEY = "sk-test-0123456789"


def error(status, message, /, headers=None, **fields):
    body = {"error": {"message": message, "type": "invalid_request_error", **fields}}
    return web.json_response(body, status=status, headers=headers)


def completion(content, logprobs=None, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    choice = {"message": message, "finish_reason": finish_reason, "logprobs": logprobs}
    return web.json_response({"choices": [choice], "usage": {"total_tokens": 40}})


def token(text, **rivals):
    top = [{"token": rival, "logprob": math.log(share)} for rival, share in rivals.items()]
    return {"token": text, "logprob": math.log(rivals.get(text, 1)), "top_logprobs": top}


def image_data(kind="PNG", size=(1536, 1024), colour="red"):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, kind)
    return base64.b64encode(file.getvalue()).decode()


def colours_in(body):
    """The first pixel of each image in a chat request."""
    urls = re.findall(r"data:image/png;base64,([^\"]+)", json.dumps(body))
    images = (Image.open(io.BytesIO(base64.b64decode(url))) for url in urls)
    return [
        max((n, rgb) for n, rgb in image.getcolors() if rgb != (255,) * 3)[1] for image in images
    ]


class Provider:
    """Answers with what is in `script` first, and after that as a working server would."""

    def __init__(self):
        self.script = deque()
        # Parameters that it rejects, as some models do.
        self.unsupported = set()
        self.requests = []
        self.delay = 0
        self.hung_up = asyncio.Event()

    def count(self, ending):
        return sum(path.endswith(ending) for path, _, _ in self.requests)

    async def handle(self, request):
        if request.method == "GET":
            return web.json_response({"data": []})
        body = await request.json()
        self.requests.append((request.path, request.headers, body))
        try:
            await asyncio.sleep(self.delay)
        except asyncio.CancelledError:
            self.hung_up.set()
            raise
        if self.script:
            return self.script.popleft()
        for name in self.unsupported & body.keys():
            return error(400, f"Unsupported parameter: '{name}' is not supported.", param=name)
        return getattr(self, re.split("[/:]", request.path)[-1])(body)

    def generations(self, body):
        if body["model"].startswith("gpt-image") == ("response_format" in body):
            return error(400, "Unknown or missing parameter: 'response_format'.")
        return web.json_response(
            {"data": [{"b64_json": image_data(size=(1536, 1024 + len(self.requests)))}]}
        )

    def generateContent(self, body):
        parts = [
            {"text": "Here."},
            {"inlineData": {"mimeType": "image/jpeg", "data": image_data("JPEG")}},
        ]
        return web.json_response(
            {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}
        )

    def embeddings(self, body):
        rows = [{"index": n, "embedding": [len(text), 3]} for n, text in enumerate(body["input"])]
        return web.json_response({"data": rows[::-1]})

    def completions(self, body):
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema", {})
        if re.search(r'"(const|minLength|maxLength)"', json.dumps(schema)):
            return error(400, "Invalid schema: a keyword is not permitted.")
        fields = schema.get("properties", {})
        if "answers" not in fields:
            return completion(json.dumps({name: self._filled(f) for name, f in fields.items()}))
        options, count = fields["answers"]["items"]["enum"], fields["answers"]["minItems"]
        first, second = options[:2]
        if first == "A":
            reference, *_, a, _ = colours_in(body)
            first, second = ("A", "B") if a == reference else ("B", "A")
        if "nudity" in json.dumps(body):
            first, second = second, first
        said = [token('{"answers": [')]
        for n in range(count):
            said += [
                token(', "' if n else '"'),
                token(first, **{first: 0.6, second: 0.2}),
                token('"'),
            ]
        said.append(token("]}"))
        text = "".join(each["token"] for each in said)
        return completion(text, {"content": said} if body.get("logprobs") else None)

    def _filled(self, schema):
        if schema["type"] == "array":
            return [
                self._filled(schema["items"]) + f" {n}" * (n > 0) for n in range(schema["minItems"])
            ]
        return schema["enum"][-1] if "enum" in schema else f"a red cup, take {len(self.requests)}"


@asynccontextmanager
async def provider():
    serving = Provider()
    app = web.Application(client_max_size=2**26)
    app.router.add_route("*", "/{path:.*}", serving.handle)
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    serving.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    try:
        yield serving
    finally:
        await runner.cleanup()
