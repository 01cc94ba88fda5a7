"""A vLLM worker that waits in place of running a model. Everything above it is the real vLLM.

vllm serve MODEL --worker-cls paced_worker.PacedWorker \
  --additional-config '{"step_ms": 4, "token_ms": 0.01}'

It loads no weights, allocates no cache and uses no device, on vLLM's CPU and CUDA builds alike.
"""

import time
from typing import Any

from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.kv_cache_interface import FullAttentionSpec
from vllm.v1.outputs import AsyncModelRunnerOutput, ModelRunnerOutput
from vllm.v1.sample.logits_processor import LogitsProcessor
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

WORDS = " These words come from a paced engine, and not from a model."
CARD_BYTES = 16 * 2**30  # What --gpu-memory-utilization is a fraction of.


class Step(AsyncModelRunnerOutput):  # type: ignore[misc]
    """A step's tokens, which are ready at a deadline. Meanwhile vLLM schedules the next step."""

    def __init__(self, output: Any, deadline: float) -> None:
        self._output, self._deadline = output, deadline

    def get_output(self) -> Any:
        time.sleep(max(0, self._deadline - time.perf_counter()))
        return self._output


class RefuseLogits(LogitsProcessor):  # type: ignore[misc]
    """For `--logits-processors`. vLLM asks it about each request, and a refusal becomes a 400."""

    @classmethod
    def validate_params(cls, sampling: Any) -> None:
        scores = sampling.logprobs is not None or sampling.prompt_logprobs is not None
        if scores or sampling.structured_outputs:
            raise ValueError(
                "A paced engine runs no model, so it has no log-probabilities, beam search, "
                "structured output or forced tool calls."
            )


class PacedWorker(WorkerBase):  # type: ignore[misc]
    def init_device(self) -> None:
        if self.speculative_config or self.lora_config or self.parallel_config.world_size > 1:
            raise ValueError("A paced engine has no layers to adapt, split or speculate with.")
        delattr(self, "device")  # If there is one, the executors select it in CUDA.
        pace = self.vllm_config.additional_config
        self._step_seconds, self._token_seconds = pace["step_ms"] / 1000, pace["token_ms"] / 1000
        self._busy_until = 0.0
        self._prompt_lengths: dict[str, int] = {}
        self._step: Step | None = None

    def load_model(self, **_options: Any) -> None:
        tokenizer = cached_tokenizer_from_config(self.model_config)
        self._words = tokenizer.encode(WORDS, add_special_tokens=False)

    def get_kv_cache_spec(self) -> dict[str, Any]:
        """The blocks cost what the model's would, so a budget in bytes buys as many."""
        model = self.model_config
        layer = FullAttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=model.get_num_kv_heads(self.parallel_config),
            head_size=model.get_head_size(),
            dtype=model.dtype,
        )
        return {
            f"layers.{n}.attn": layer for n in range(model.get_num_layers(self.parallel_config))
        }

    def determine_available_memory(self) -> int:
        cache = self.cache_config
        return int(cache.kv_cache_memory_bytes or cache.gpu_memory_utilization * CARD_BYTES)

    def execute_model(self, scheduled: Any) -> Any:
        for request_id in scheduled.finished_req_ids:
            self._prompt_lengths.pop(request_id, None)
        if not scheduled.total_num_scheduled_tokens:
            return ModelRunnerOutput(req_ids=[], req_id_to_index={})
        tokens = self._next_tokens(scheduled)
        rows = {request_id: row for row, request_id in enumerate(tokens)}
        output = ModelRunnerOutput(list(tokens), rows, sampled_token_ids=list(tokens.values()))
        seconds = self._step_seconds + self._token_seconds * scheduled.total_num_scheduled_tokens
        self._busy_until = max(self._busy_until, time.perf_counter()) + seconds
        self._step = Step(output, self._busy_until)
        return None  # vLLM then calls `sample_tokens`.

    def sample_tokens(self, _grammar: Any) -> Step | None:
        step, self._step = self._step, None
        return step

    def _next_tokens(self, scheduled: Any) -> dict[str, list[int]]:
        """A token for each request that this step reads to its end. The rest are in prefill."""
        progress = {}
        for new in scheduled.scheduled_new_reqs:
            self._prompt_lengths[new.req_id] = prompt = len(new.prompt_token_ids)
            # A preempted request can come back as a new one, with its answer so far.
            written = len(new.prefill_token_ids or new.prompt_token_ids) - prompt
            progress[new.req_id] = new.num_computed_tokens, written
        known = scheduled.scheduled_cached_reqs
        counts = zip(known.num_computed_tokens, known.num_output_tokens, strict=True)
        progress.update(zip(known.req_ids, counts, strict=True))
        tokens = {}
        for request_id, (computed, written) in progress.items():
            read = computed + scheduled.num_scheduled_tokens[request_id]
            whole = read >= self._prompt_lengths[request_id] + written
            tokens[request_id] = [self._words[written % len(self._words)]] if whole else []
        return tokens

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def initialize_from_config(self, _cache: Any) -> None:
        """The scheduler counts the blocks, and nothing is stored in them."""

    def compile_or_warm_up_model(self) -> Any:
        return CompilationTimes(0, 0)

    def update_max_model_len(self, _length: int) -> None:
        """vLLM calls this after `--max-model-len auto`."""
