"""The proxy's side of the ext_proc protocol, message by message. tests/engines has real Envoy."""

import asyncio
import contextlib
import json
from asyncio import InvalidStateError

import grpc

from gateway.api.ext_proc import messages
from gateway.api.ext_proc.messages import ProcessingRequest, ProcessingResponse
from tests.support.envoy import picker_port
from tests.support.gateways import Reply

NO_PROXY = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


def channel_to(gateway, credentials=None):
    target = f"127.0.0.1:{picker_port(gateway)}"
    if credentials:
        return grpc.aio.secure_channel(target, credentials, NO_PROXY)
    return grpc.aio.insecure_channel(target, NO_PROXY)


@contextlib.asynccontextmanager
async def proxy_stream(gateway, credentials=None):
    """Leaving the block cancels the stream."""
    async with channel_to(gateway, credentials) as channel:
        yield ProxyStream(channel.stream_stream(f"/{messages.SERVICE}/Process")(timeout=60), gateway.key)


def headers_message(side, headers, namespace=None, metadata=None, **fields):
    pairs = [{"key": name, "raw_value": value.encode()} for name, value in headers.items()]
    message = ProcessingRequest(**{f"{side}_headers": {"headers": {"headers": pairs}}}, **fields)
    if metadata:
        message.metadata_context.filter_metadata.add(key=namespace).value.update(metadata)
    return message.SerializeToString()


def body_message(side, body, is_last=True):
    return ProcessingRequest(**{f"{side}_body": {"body": body, "end_of_stream": is_last}}).SerializeToString()


def headers_of(mutation):
    return {option.header.key: option.header.raw_value.decode() for option in mutation.set_headers}


class ProxyStream:
    def __init__(self, call, key):
        self.call, self._key = call, key
        self.addresses, self.headers, self.removed, self.body = [], {}, [], None  # of the request to forward

    async def read(self):
        return ProcessingResponse.FromString(await self.call.read())

    async def ask(self, body, *, key=None, subset=None):
        """Send a chat request. Return the immediate response, or None if the request is to be forwarded."""
        headers = {":method": "POST", ":path": "/v1/chat/completions", ":authority": "localhost"}
        headers["x-api-key"] = key or self._key
        hint = None if subset is None else {messages.SUBSET: subset}
        await self.call.write(headers_message("request", headers, messages.SUBSET_NAMESPACE, hint))
        reading = asyncio.create_task(self.read())  # after a write that fails, gRPC would start no read
        await asyncio.sleep(0)
        with contextlib.suppress(grpc.aio.AioRpcError, InvalidStateError):  # it may be refused already
            await self.call.write(body_message("request", json.dumps(body).encode()))
        if (answer := await reading).HasField("immediate_response"):
            return _immediate(answer)
        mutation = answer.request_headers.response.header_mutation
        self.headers, self.removed = headers_of(mutation), list(mutation.remove_headers)
        destination = answer.dynamic_metadata[messages.LB_NAMESPACE][messages.DESTINATION]
        assert self.headers[messages.DESTINATION] == destination
        self.addresses, self.body = destination.split(","), json.loads(await self._read_body("request"))
        return None

    async def answer(self, document, *, status=200, served=None):
        """Send the upstream's reply, and return the client's."""
        headers = {":status": str(status), "content-type": "application/json"}
        metadata = served and {messages.SERVED: served}
        await self.call.write(headers_message("response", headers, messages.LB_NAMESPACE, metadata))
        await self.call.write(body_message("response", json.dumps(document).encode()))
        if (answer := await self.read()).HasField("immediate_response"):
            return _immediate(answer)
        headers = headers_of(answer.response_headers.response.header_mutation)
        return Reply(int(headers[":status"]), headers, await self._read_body("response"))

    async def _read_body(self, side):
        body = b""
        while True:
            piece = getattr(await self.read(), f"{side}_body").response.body_mutation.streamed_response
            body += piece.body
            if piece.end_of_stream:
                return body


def _immediate(answer):
    immediate = answer.immediate_response
    return Reply(immediate.status.code, headers_of(immediate.headers), immediate.body)
