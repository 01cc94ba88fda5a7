"""vLLM: starting the engine, and requests that it refuses."""

import math
from functools import partial

from servinglab.diagnose.rule import Rank, Rule, Values
from servinglab.diagnose.rules.signs import (
    HTTP,
    OUT_OF_GPU_MEMORY,
    SERVING,
    VLLM_LOADED,
)
from servinglab.i18n import Later

rule = partial(Rule, family="vllm")
_MOST_HEADS = 4096


def _fraction_that_is_free(values: Values) -> Values:
    free, total = float(values["free"]), float(values["total"])
    # One hundredth is left over, because what is free moves a little between starts.
    hundredths = math.floor(100 * free / total) - 1 if 0 < free <= total else 0
    return {"fraction": f"{hundredths / 100:.2f}"} if hundredths >= 5 else {}


def _divisors(values: Values) -> Values:
    heads = int(values["heads"])
    sizes = (
        [size for size in range(1, heads + 1) if heads % size == 0] if heads <= _MOST_HEADS else []
    )
    return {"sizes": ", ".join(map(str, sizes))} if sizes else {}


def _usable_length(values: Values) -> Values:
    return {"length": values["fits"]} if int(values["fits"]) else {}


def _room_for_the_answer(values: Values) -> Values:
    room = int(values["limit"]) - int(values["prompt"])
    return {"room": str(room)} if room > 0 else {}


_GATED = (
    "Cannot access gated repo",
    "You are trying to access a gated repo",
    "GatedRepoError:",
    "Access to model … is restricted",
    "is gated. You must be authenticated",
    "Your request to access model … (is awaiting|has been rejected)",
    "enable access to public gated repositories",
    "you are not in the authorized list",
)
_HUB_REFUSED = (
    "(401|403) Client Error … (huggingface.co|/resolve/main/)",
    "(401 Unauthorized|403 Forbidden) for url https://huggingface.co",
    "HfHubHTTPError: ~(401|403) (Client Error|Forbidden|Unauthorized)",
    "Invalid (user token|credentials in Authorization header)",
    "LocalTokenNotFoundError:",
)
_CACHE_IS_NEGATIVE = "less than requested memory for kv (-#"
_FOUND_A_DEVICE = (*VLLM_LOADED, *SERVING, "Automatically detected platform")
_no_device = partial(
    rule,
    cause="no-device-detected",
    why=Later("The process found no GPU that it can use, or no driver for it."),
    fix=Later(
        "Check that `nvidia-smi` works where the server runs, and start a container with "
        "`--gpus all`. Without a GPU, install vLLM's CPU build."
    ),
)
_out_of_memory = partial(rule, cause="cuda-out-of-memory", says=OUT_OF_GPU_MEMORY)
_while_loading = partial(
    _out_of_memory,
    why=Later("The model's weights do not fit in the GPU's free memory."),
    fix=Later(
        "Stop other processes on the GPU, use a smaller or quantised model, or split it with "
        "`--tensor-parallel-size`. No memory fraction makes the weights smaller."
    ),
)
_while_warming_up = partial(
    _out_of_memory,
    why=Later("The weights loaded, but the GPU ran out of memory while the engine warmed up."),
    fix=Later(
        "Lower `--gpu-memory-utilization` or `--max-num-seqs`. `--enforce-eager` also saves "
        "the memory of CUDA graphs."
    ),
)
_not_served = partial(
    rule,
    cause="model-not-served",
    why=Later("The request names a model that this server does not serve."),
    fix=Later(
        "Send a name that `GET /v1/models` lists. vLLM uses the one it was started with, or "
        "`--served-model-name`."
    ),
)

RULES = (
    rule(
        cause="free-memory-below-utilization",
        says=(
            "is less than desired (GPU|CPU|) memory utilization",
            "is less than requested memory for kv",
            "on startup is less than desired",
        ),
        unless=(_CACHE_IS_NEGATIVE,),
        # The device's number would run into the first figure, so it is spelled out.
        details=(
            "on device {free:real}/{total:real} GiB on startup",
            "(cuda:|xpu:|node )(0|1|2|3|4|5|6|7) {free:real}/{total:real} GiB on startup",
        ),
        compute=_fraction_that_is_free,
        why=Later("vLLM asked for more memory than is free."),
        fix=Later(
            "Stop other servers, or lower `--kv-cache-memory-bytes` or `--gpu-memory-utilization`."
        ),
        detailed_fixes=(
            Later(
                "Stop other servers, or lower `--gpu-memory-utilization` to {fraction} or less: "
                "{free} of {total} GiB is free."
            ),
        ),
    ),
    rule(
        cause="no-memory-for-kv-cache",
        # The CPU backend reports a budget that is too small as a request for a negative size.
        says=("No available memory for the cache", _CACHE_IS_NEGATIVE, "GPU blocks: 0,"),
        why=Later(
            "There is no room for the KV cache: weights and activations use the whole budget."
        ),
        fix=Later(
            "Give it more memory, or use a smaller model. Raise `--gpu-memory-utilization`; "
            "lowering it makes this worse."
        ),
    ),
    rule(
        cause="kv-cache-too-small-for-context",
        says=(
            "To serve at least one request with the model",
            "larger than the maximum number of tokens that can be stored",
            "KV cache is needed, which is larger than",
            "the estimated maximum model length is #",
        ),
        details=("estimated maximum model length is {fits}", "can be stored in KV cache {fits}"),
        compute=_usable_length,
        why=Later("The KV cache cannot hold one request of full length."),
        fix=Later("Lower `--max-model-len`, or raise `--gpu-memory-utilization`."),
        detailed_fixes=(
            Later("Set `--max-model-len` to {length} or less, or make the cache larger."),
        ),
    ),
    rule(
        cause="context-longer-than-model",
        says=(
            "is greater than the derived max_model_len",
            "User-specified max_model_len # is greater",
        ),
        # With VLLM_ALLOW_LONG_MAX_MODEL_LEN the same words are only a warning.
        cleared_by=(*VLLM_LOADED, *SERVING, "Starting to load model", "LLM engine v# with config"),
        details=("derived max_model_len {key:word}={length}",),
        why=Later("The requested maximum length is more than the model's config allows."),
        fix=Later("Leave `--max-model-len` out, or use a model with a longer context."),
        detailed_fixes=(
            Later(
                "Set `--max-model-len` to {length} or less, or use a model with a longer context."
            ),
        ),
    ),
    # A traceback's frames say when memory ran out. Without them, how far the log got says it.
    _while_loading(
        needs=(
            "Failed to load model - not enough",
            ", in (create_weights|load_weights|load_model|initialize_model|_initialize_model)",
        ),
    ),
    _while_warming_up(
        needs=(
            "occurred when warming up",
            ", in (profile_run|capture_model|_allocate_kv_cache|_initialize_kv_caches)",
        ),
    ),
    _out_of_memory(
        needs=(*SERVING, "EngineDeadError", "Background loop has errored"),
        why=Later(
            "The GPU ran out of memory under traffic. The KV cache has a fixed size, so the cause "
            "is a peak of activations or another process."
        ),
        fix=Later(
            "Lower `--gpu-memory-utilization` to leave room for peaks, or lower "
            "`--max-num-batched-tokens`. Look for other processes with `nvidia-smi`."
        ),
    ),
    _while_warming_up(needs=VLLM_LOADED),
    _while_loading(needs=("Starting to load model", "Loading safetensors checkpoint shards")),
    _out_of_memory(
        why=Later("An allocation on the GPU failed."),
        fix=Later(
            "If the weights were loading, free the GPU or use a smaller or quantised model. "
            "If it came later, lower `--gpu-memory-utilization` or `--max-num-seqs`."
        ),
    ),
    rule(
        cause="tensor-parallel-heads",
        says=(
            "heads ~ (must be|is not|not) (evenly|) divisible by (the|) tensor(-|_|)parallel",
            "heads ~ must be divisible by (tp_size|TP size|the number of GPUs)",
            "AssertionError: {heads} is not divisible by #",
            "Tensor parallel world size must divide num heads",
            "heads % (self.|)(tp_size|tensor_model_parallel_world_size) == 0 AssertionError",
        ),
        unless=("divisible by the tensor parallel size. Falling back",),
        details=("heads {heads} (must be|is not)",),
        compute=_divisors,
        why=Later("The attention heads cannot be shared equally among that many GPUs."),
        fix=Later("Set `--tensor-parallel-size` to a divisor of the model's number of heads."),
        detailed_fixes=(
            Later(
                "Set `--tensor-parallel-size` to a divisor of {heads}: {sizes}. For other numbers "
                "of GPUs, use `--pipeline-parallel-size` or more replicas."
            ),
        ),
    ),
    rule(
        cause="unsupported-dtype",
        says=(
            "Bfloat16 is only supported on GPUs",
            "bfloat16 is not supported for quantization method",
            "(device|GPU) does not support bfloat16",
            "Feature .bf16 requires .target",
            "(bfloat16|bf16) is (not|only) supported on (this|the current|your|Ampere|A100)",
            "You can use float16 instead by explicitly setting",
            "in _check_if_gpu_supports_dtype",
        ),
        unless=("does not support bfloat16 ~ (Falling back|Casting|Using float16)",),
        why=Later("This device, or this quantisation method, cannot compute in bfloat16."),
        fix=Later("Start with `--dtype float16`. bfloat16 needs compute capability 8.0 or more."),
    ),
    rule(
        cause="unsupported-dtype",
        says=(
            "The model type ~ does not support float16",
            "(float16|float32) is not supported for quantization method",
            "type fp8e4nv not supported in this architecture",
            "fp8e4nv data type is not supported",
            "quantization method ~ is not supported for the current GPU",
            "Quantization scheme is not supported for the current GPU",
            "RuntimeError: FlashAttention only (support|supports) fp16 and bf16",
            "RuntimeError: ~ not implemented for (Half|BFloat16|Float8)",
            "ValueError: (Unsupported|Unknown) (dtype|data type of kv cache)",
        ),
        why=Later("The device or the model cannot use the chosen data type."),
        fix=Later(
            "Set `--dtype` and `--kv-cache-dtype` to a type that the message allows, or use a "
            "checkpoint in a format that this GPU supports."
        ),
    ),
    rule(
        cause="quantization-mismatch",
        says=(
            "does not match the quantization method specified",
            "Quantization method specified in the model config ~ does not match",
            "Cannot find the config file for (awq|gptq|squeezellm|marlin|fp8|bitsandbytes)",
            "ValueError: Cannot find the config file for",
            "Cannot find any of ~ in the model's quantization config",
            "Unknown quantization method: ~ Must be one of",
        ),
        details=("specified in the model config {method:word} does not match",),
        why=Later("`--quantization` names a method that this checkpoint was not made with."),
        fix=Later(
            "Leave `--quantization` out, or use a checkpoint that was made with that method."
        ),
        detailed_fixes=(
            Later("Leave `--quantization` out. vLLM reads `{method}` from the checkpoint."),
        ),
    ),
    _no_device(
        says=(
            "Failed to infer device type",
            "(RuntimeError|AssertionError): Found no NVIDIA driver",
            "No CUDA GPUs are available",
            "Device string must not be empty",
            "No supported device detected",
            "(ImportError|OSError): libcuda.so(.1|): cannot open",
            "RuntimeError: The NVIDIA driver on your system is too old",
            "RuntimeError: (Unexpected error from cudaGetDeviceCount|CUDA unknown error)",
            "RuntimeError: No HIP GPUs",
            "RuntimeError: CUDA (driver initialization failed|error: no CUDA-capable device)",
            "RuntimeError: CUDA error: CUDA driver version is insufficient",
            "AssertionError: Torch not compiled with CUDA enabled",
            "could not select device driver ~ with capabilities",
            "nvidia-container-cli: (initialization|requirement) error",
            "NVMLError_(LibraryNotFound|DriverNotLoaded):",
            "UnspecifiedPlatform object has no attribute",
        ),
    ),
    _no_device(
        rank=Rank.SYMPTOM,
        says=("No platform detected, vLLM is running on",),
        cleared_by=_FOUND_A_DEVICE,
    ),
    _no_device(
        rank=Rank.HINT,
        says=(
            "Found no NVIDIA driver on your system",
            "Error: NVML Shared Library Not Found",
            "RuntimeError: 0 active drivers",
            "NVIDIA-SMI has failed because",
        ),
        cleared_by=_FOUND_A_DEVICE,
    ),
    rule(
        cause="cuda-fork",
        says=(
            "Cannot re-initialize CUDA in forked",
            "To use CUDA with multiprocessing, you must use",
        ),
        why=Later("The process used CUDA and then forked, and a forked child cannot use CUDA."),
        fix=Later(
            "Set `VLLM_WORKER_MULTIPROC_METHOD=spawn` and start the engine under "
            '`if __name__ == "__main__":`, or do not touch CUDA before the engine starts.'
        ),
    ),
    rule(
        cause="gated-model",
        says=_GATED,
        why=Later("The model's repository needs a token, or a licence that you have not accepted."),
        fix=Later(
            "Accept the licence on the model's page. Then set `HF_TOKEN`, where the server "
            "runs, to a token of that account."
        ),
    ),
    rule(
        cause="gated-model",
        says=_HUB_REFUSED,
        why=Later(
            "The model hub refused the request. It answers so for a gated or private model, and "
            "for a name that does not exist."
        ),
        fix=Later("Check the model's name, and set `HF_TOKEN` to a token that can read it."),
    ),
    rule(
        cause="prompt-too-long",
        rank=Rank.REQUEST,
        says=(
            "maximum context length is # tokens",
            "This model's maximum context length is",
            "is longer than the maximum model length",
            "tokens is too long and exceeds (limit|the capacity)",
            "is too long to fit into the model",
            "max_(completion_|)tokens is too large: #",
            "exceeds (the|) model's (maximum|) context length",
            "the model's context length is only",
            "Prompt length of # is longer than",
            "max_tokens must be at least 1, got -#",
            "context_length_exceeded",
            "max_tokens=# cannot be greater than max_model_len",
        ),
        details=(
            "context length is (only|) {limit} tokens",
            "(maximum model length of|exceeds limit of|max_model_len=max_total_tokens=) {limit}",
            "tokens {prompt} in (the messages|your prompt)",
            "(request has|prompt contains|You passed) {prompt} input tokens",
        ),
        compute=_room_for_the_answer,
        why=Later("One request's prompt and answer together exceed the server's maximum length."),
        fix=Later("Shorten the prompt, or raise `--max-model-len` if the model allows it."),
        detailed_fixes=(
            Later(
                "Set `max_tokens` to {room} or less, or shorten the prompt: the two share {limit} "
                "tokens."
            ),
            Later(
                "Keep the prompt and `max_tokens` within {limit} tokens, or raise "
                "`--max-model-len` if the model allows it."
            ),
        ),
    ),
    rule(
        cause="missing-chat-template",
        rank=Rank.REQUEST,
        says=(
            "default chat template is no longer allowed",
            "you must provide a chat template",
            "ChatTemplateResolutionError:",
            "chat_template is not set and no template",
            "Cannot use (chat template functions|apply_chat_template) because",
            "(tokenizer|processor|model) does not have a chat template",
        ),
        why=Later("This model has no chat template, so messages cannot be turned into a prompt."),
        fix=Later(
            "Serve the model's instruct version, start with `--chat-template FILE`, or send "
            "plain prompts to `/v1/completions`."
        ),
    ),
    _not_served(
        rank=Rank.REQUEST,
        says=(
            "(message|detail|Error|Exception)(:|=) The model … does not exist",
            "The model {model:word} does not exist",
            "does not exist or you do not have access to it",
            "code: model_not_found",
            "not found, try pulling it first",
            "Invalid model name passed in",
            "Unable to find ~ Please ensure that the model exists",
            "Got request for model ~ Could not find",
        ),
        unless=("The model (path|file|directory|repository|folder|dir) … does not exist",),
    ),
    _not_served(
        rank=Rank.STATUS,
        says=(
            f"POST /v1/(chat/|)completions {HTTP} 404",
            "openai.NotFoundError: Error code: 404 … model",
        ),
    ),
    rule(
        cause="model-not-found",
        rank=Rank.GENERAL,
        says=(
            "not a valid model identifier",
            "Invalid repository ID or local directory",
            "Repository Not Found for url",
            "(RepositoryNotFound|LocalEntryNotFound|RevisionNotFound|HFValidation)Error:",
            "Repo id must (be in the form|use alphanumeric)",
            "Can't load the configuration of",
            "couldn't connect to ~ to load (this|the) file",
            "Cannot find an appropriate cached snapshot",
            "does not appear to have a file named config.json",
            "(No supported config format found|Could not detect config format)",
        ),
        lacks=_GATED,
        why=Later("The model was not found."),
        fix=Later("Check its name, the network, and HF_TOKEN if the model is gated."),
    ),
    rule(
        cause="too-few-gpus",
        rank=Rank.GENERAL,
        says=(
            "is larger than the number of available GPUs",
            "please set tensor_parallel_size ~ less than max local gpu count",
        ),
        details=("number of available GPUs {gpus} in this node",),
        why=Later("The parallel size needs more GPUs than this process can see."),
        fix=Later("Give it more GPUs, or lower `--tensor-parallel-size`."),
        detailed_fixes=(
            Later("Give it more GPUs, or lower `--tensor-parallel-size`. It sees {gpus}."),
        ),
    ),
)
