"""Triton: loading a model, and requests that do not fit it."""

from functools import partial

from servinglab.diagnose.rule import Rank, Rule
from servinglab.diagnose.rules.signs import OUT_OF_GPU_MEMORY, TRITON
from servinglab.i18n import Later

rule = partial(Rule, family="triton")
_no_version = partial(
    rule,
    cause="no-model-version",
    why=Later("No version folder matches the config's `version_policy`."),
    fix=Later("Put the model's file in a numbered folder, such as `MODEL/1/model.onnx`."),
)

RULES = (
    rule(
        cause="cuda-out-of-memory",
        says=OUT_OF_GPU_MEMORY,
        needs=TRITON,
        lacks=("gpu_memory_utilization", "-packages/vllm/"),
        why=Later("Triton's models, their instances and their batches need more than the GPU has."),
        fix=Later(
            "Lower `count` in `instance_group` or `max_batch_size`, load fewer models, or "
            "export the model in FP16."
        ),
    ),
    rule(
        cause="no-device-detected",
        says=("KIND_GPU but no GPUs are available", "specifies invalid or unsupported gpu id"),
        why=Later("This server has no GPU."),
        fix=Later("Use `KIND_CPU`, or leave `kind` out."),
    ),
    rule(
        cause="config-parse-error",
        says=(
            "Error parsing text-format ~ModelConfig",
            "failed to read text proto",
            "(Can't|failed to) parse ~config.pbtxt",
            "Message type inference.Model~ has no field named",
        ),
        details=("ModelConfig: {line}:{column}:",),
        why=Later(
            "`config.pbtxt` is not valid protobuf text, or names a field that does not exist."
        ),
        fix=Later(
            "Look in `config.pbtxt` for a misspelt field, a missing bracket or an unfilled "
            "placeholder."
        ),
        detailed_fixes=(
            Later(
                "Mend `config.pbtxt` at or just before line {line}, column {column}. Look for a "
                "misspelt field, a missing bracket or an unfilled placeholder."
            ),
        ),
    ),
    _no_version(
        says=(
            "at least one version must be available",
            "under the version policy of",
            "No model version was found",
        )
    ),
    # A client gets these words after any failed load.
    _no_version(rank=Rank.HINT, says=("failed to load ~, no version is available",)),
    rule(
        cause="backend-missing",
        says=(
            "unable to find backend library",
            "unable to find (lib|)triton_~ for model",
            "unable to find libtriton_",
            "unable to load (shared|backend) library: ~libtriton_~ cannot open shared object",
            "Failed to find backend ~ for model",
            "backend is no longer (supported|included|available)",
        ),
        why=Later("There is no such backend here."),
        fix=Later(
            "Check its name in the config. If it is right, use a Triton image that has it; "
            "TensorRT needs the container."
        ),
    ),
    rule(
        cause="backend-missing",
        says=("unexpected platform type",),
        why=Later("Triton knows no platform of that name."),
        fix=Later('Write `backend: "onnxruntime"` or `backend: "pytorch"` in place of `platform`.'),
    ),
    rule(
        cause="backend-missing",
        rank=Rank.REQUEST,
        says=("Could not determine backend for model", "must specify platform or backend"),
        why=Later("The config does not say which backend runs this model."),
        fix=Later("Add `backend` to `config.pbtxt`. If the folder is no model, move it away."),
    ),
    rule(
        cause="onnx-version-unsupported",
        says=(
            "Unsupported model IR version",
            "Unknown model file format version",
            "Opset # is under development",
            "Current official support for domain",
            "only guarantees support for models stamped with official",
        ),
        details=("max supported IR version: {ir}", "is till opset {opset}"),
        why=Later("The ONNX file is newer than the ONNX Runtime in this Triton."),
        fix=Later("Export the model with an older opset and IR version, or use a newer Triton."),
        detailed_fixes=(
            Later("Save the model with `ir_version` {ir} or less, or use a newer Triton."),
            Later("Export the model with `opset_version` {opset} or less, or use a newer Triton."),
        ),
    ),
    rule(
        cause="batch-too-large",
        rank=Rank.REQUEST,
        says=(
            "batch-size must be <= {most}",
            "request batch-size must be <",
            "batch size # ~ (exceeds|is greater than|is larger than) ~ max(imum|)(_|-|)batch",
            "batch size # for ~, max allowed is {most}",
            "but TensorRT engine only supports max-batch",
            "can not specify batch size > 1 as the model does not support batching",
        ),
        why=Later("One request has more rows than the model's `max_batch_size`."),
        fix=Later("Send fewer rows in each request, or raise `max_batch_size`."),
        detailed_fixes=(
            Later("Send at most {most} rows in each request, or raise `max_batch_size`."),
        ),
    ),
    rule(
        cause="tensor-name-mismatch",
        rank=Rank.REQUEST,
        says=(
            "unexpected inference (input|output)",
            "unknown request (input|output) name",
            "Invalid (Feed Input|Output|input) Name(:|)",
            "expected # inputs but got # inputs",
            "expected number of inputs between",
            "configuration expects # inputs, model provides",
            "does not follow (naming convention|the naming convention)",
            "is not a valid argument to the forward function",
            "Cannot find binding of given name",
            "(input|output) ~ (not found in|does not exist in) (the|) (engine|model config)",
            "ensemble ~ (is not used|is not written|to a non-existing|contains non-existing)",
            "the model (has no|also needs the) (input|output)",
            "the inputs [~] do not match forward",
            "Required inputs ~ are missing from input feed",
            "Failed to find (input|output) ~ in (the|) model",
            "Please provide all required input",
        ),
        unless=("does not follow the naming convention … Falling back",),
        why=Later(
            "An input or output has different names in the model, the config and the request."
        ),
        fix=Later(
            "Use the names inside the model's file in both `config.pbtxt` and the request. "
            "`GET /v2/models/MODEL` lists those of a loaded model."
        ),
    ),
    rule(
        cause="datatype-mismatch",
        rank=Rank.REQUEST,
        says=(
            "data-type is ~ model ~ expects",
            "inference input ~ data-type is",
            "unexpected data(-|_|)type ~ (for|from numpy)",
            "configuration expects data(-|)type",
            "Unexpected input data type",
            "inconsistent data type:",
            "(the model|model) expects data(-|)type",
            "invalid datatype for input",
            "in the model, but TYPE_",
            "unexpected explicit tensor data for input",
            "unsupported datatype ~ for (input|output)",
            "(output|input) ~ has (datatype|data type) ~ (expected|but)",
        ),
        why=Later("A tensor has different data types in the model, the config and the request."),
        fix=Later(
            "Use the model's data type in `config.pbtxt` and in the request, and cast the "
            "array to it. NumPy's default is float64; FP32 needs `astype(np.float32)`."
        ),
    ),
    rule(
        cause="shape-mismatch",
        rank=Rank.REQUEST,
        says=(
            "unexpected shape for (input|output)",
            "the model expects # dimensions",
            "has shape {shape:shape} in the model, but",
            "but the model configuration specifies",
            "got unexpected numpy array shape",
            "for the model to support batching",
            "inconsistent shape:",
            "Got invalid dimensions for input",
            "Invalid rank for input",
            "(unexpected|invalid) (total|) (byte|) size ~ for (inference|) input",
            "unexpected size for input",
            "input byte size mismatch for input",
            "batch size does not match other inputs",
            "has no shape but model requires batch dimension",
            "model expected the shape of dimension",
            "request specifies invalid shape for input",
            "failed to set binding dimension",
            "model configuration specified invalid shape",
            "(configuration|config) specified max-batch ~ but model does not support batching",
            "model does not support batching while non-zero max_batch_size",
            "unexpected number of (string|) elements",
            "Shape does not match true shape of data field",
        ),
        details=(
            "Expected {shape:shape}, got",
            "the model expects # dimensions shape {shape:shape}",
            "array shape [~], expected {shape:shape}",
        ),
        why=Later("A tensor has different shapes in the model, the config and the request."),
        fix=Later(
            "Match the model's shape. If `max_batch_size` is above 0, a request includes the "
            "batch dimension and `dims` leaves it out."
        ),
        detailed_fixes=(
            Later(
                "Make the shape `{shape}`, where -1 is any size. If `max_batch_size` is above 0, a "
                "request includes the batch dimension and `dims` leaves it out."
            ),
        ),
    ),
    rule(
        cause="unknown-model",
        rank=Rank.SYMPTOM,
        says=(
            "Request for unknown model",
            "has no available versions",
            "is not at ready state",
            "failed to poll from model repository",
            "Inference request for unknown model",
            "requested model version is not available for model",
        ),
        why=Later("The request names a model or version that Triton has not loaded."),
        fix=Later(
            "`POST /v2/repository/index` lists each model, its state and why it did not load. "
            "A model's name is that of its folder."
        ),
    ),
    rule(
        cause="model-file-unreadable",
        rank=Rank.GENERAL,
        says=(
            "Protobuf parsing failed",
            "PytorchStreamReader failed",
            "unable to create TensorRT engine",
            "engine plan file is (not compatible|generated on an incompatible)",
        ),
        why=Later("The model's file is not in the format that its backend reads."),
        fix=Later("Export it again for that backend, and check that the whole file was copied."),
    ),
)
