"""Sending tensors to Triton with its own asynchronous clients."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from servinglab.errors import BadInputError, ServerError
from servinglab.i18n import _
from servinglab.load.openai_target import is_loopback
from servinglab.load.workload import Reply, Send, wrong_request

Tensors = Mapping[str, Any]
PROTOCOLS = ("grpc", "http", "json")


@dataclass(frozen=True)
class TritonEndpoint:
    """A target for `run_load` that sends each request, a dict of named arrays, to Triton.

    `address` is `host:port`, and `model` is the model's name. Without a `version` Triton chooses.
    `protocol` is `grpc`, `http` (binary tensors) or `json` (HTTP, with numbers as text).
    """

    address: str
    model: str
    protocol: str = field(default="grpc", kw_only=True)
    version: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        if self.protocol not in PROTOCOLS:
            raise BadInputError(
                _("`protocol` is grpc, http or json, not {name!r}.", name=self.protocol)
            )
        if not re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", self.address):
            raise BadInputError(_("Triton's address looks like 127.0.0.1:8001, with no http://."))

    @staticmethod
    def check_request(request: object) -> None:
        if not (isinstance(request, Mapping) and all(map(_is_input, request.items()))):
            raise wrong_request(request, '{"pixels": array}')

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send[Tensors]]:
        from tritonclient.utils import InferenceServerException

        async with self._client() as client:
            outputs = await self._output_names(client)

            async def send(request: Tensors, reply: Reply) -> None:
                try:
                    result = await client.infer(self.model, **self._encode(request, outputs))
                except InferenceServerException as error:
                    status = str(error.status())
                    reply.status = int(status) if status.isdigit() else None
                    reply.error = str(error)
                    return
                reply.status = None if self.protocol == "grpc" else 200
                for name in outputs:  # Decoding is part of a protocol's cost.
                    if (tensor := result.as_numpy(name)) is None or not tensor.size:
                        reply.error = f"the output '{name}' is empty"

            yield send

    def _library(self) -> Any:
        if self.protocol == "grpc":
            import tritonclient.grpc.aio as grpc_library

            return grpc_library
        import tritonclient.http.aio as http_library

        return http_library

    def _client(self) -> Any:
        if self.protocol == "grpc":
            return self._library().InferenceServerClient(self.address, channel_args=self._channel())
        # The defaults would cap the load at 100 connections, and a request at 60 s.
        return self._library().InferenceServerClient(self.address, conn_limit=0, conn_timeout=None)

    def _channel(self) -> list[tuple[str, int]]:
        proxied = int(not is_loopback(f"//{self.address}"))
        return [
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_http_proxy", proxied),
        ]

    async def _output_names(self, client: Any) -> list[str]:
        options = {"as_json": True, "client_timeout": 15} if self.protocol == "grpc" else {}
        try:
            metadata = await client.get_model_metadata(self.model, str(self.version), **options)
        except Exception as error:  # The two clients' errors share no narrower base.
            where = f"{self.model} ({self.protocol}, {self.address})"
            raise ServerError(
                _("Cannot reach {host}: {reason}", host=where, reason=error)
            ) from None
        return [output["name"] for output in metadata.get("outputs", [])]

    def _encode(self, request: Tensors, outputs: list[str]) -> dict[str, Any]:
        library = self._library()
        options = {"binary_data": False} if self.protocol == "json" else {}
        return {
            "model_version": str(self.version),
            "inputs": infer_inputs(library, request, **options),
            "outputs": [library.InferRequestedOutput(name, **options) for name in outputs],
        }


def _is_input(item: tuple[object, object]) -> bool:
    from tritonclient.utils import np_to_triton_dtype

    name, tensor = item
    try:
        array = np.asarray(tensor)
    except (ValueError, TypeError, RuntimeError):  # Ragged, on a GPU, or with a gradient.
        return False
    # NumPy wraps whatever it does not understand as a single object.
    understood = array.ndim > 0 or array.dtype != object
    return isinstance(name, str) and understood and np_to_triton_dtype(array.dtype) is not None


def infer_inputs(library: Any, tensors: Tensors, **options: bool) -> list[Any]:
    """Named arrays in the form that one of tritonclient's modules sends."""
    from tritonclient.utils import np_to_triton_dtype

    if not isinstance(tensors, Mapping):
        raise BadInputError(_('Give the inputs by name, as in `{{"pixels": array}}`.'))
    inputs = []
    for name, tensor in tensors.items():
        array = np.asarray(tensor)
        inputs.append(library.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, **options)
    return inputs
