"""Drills in which a vLLM server, or its client, is broken."""

from functools import partial

from servinglab.drills.case import Case
from servinglab.i18n import _

from . import rig

FLAGSHIP = "Qwen/Qwen3-235B-A22B"

CASES = [
    Case(
        name="summariser",
        cause="free-memory-below-utilization",
        ticket=lambda: _(
            "The summariser was tuned for speed last night, and has not started since. It must "
            "serve requests of 500 tokens."
        ),
        hints=lambda: [
            _("Find the `ValueError`. It compares two amounts of memory."),
            _("The fraction is of all the memory, and other programs already hold some of it."),
            _("Lower `--gpu-memory-utilization` until it comes to about 3 GiB."),
        ],
        broken="""
            vllm serve $MODEL
              --max-model-len 512
              --gpu-memory-utilization 1.0
            """,
        fix={"--gpu-memory-utilization 1.0": "--kv-cache-memory-bytes 256M"},
        attempt=partial(rig.serves, tokens=500),
    ),
    Case(
        name="translator",
        cause="no-memory-for-kv-cache",
        ticket=lambda: _(
            "The translator had a memory error, so a colleague lowered the fraction. It had "
            "another, so they lowered it again. It must serve requests of 500 tokens."
        ),
        hints=lambda: [
            _("Find the `ValueError`. What was the memory wanted for?"),
            _("The fraction must cover the weights first. The cache gets only what is left."),
            _("Raise `--gpu-memory-utilization` until it comes to about 3 GiB."),
        ],
        broken="""
            vllm serve $MODEL
              --max-model-len 512
              --gpu-memory-utilization 0.001
            """,
        fix={"--gpu-memory-utilization 0.001": "--kv-cache-memory-bytes 256M"},
        attempt=partial(rig.serves, tokens=500),
    ),
    Case(
        name="policy-bot",
        cause="prompt-too-long",
        ticket=lambda: _(
            "The policy bot fails on long policies, though its server is healthy. The model must "
            "read the whole policy, and answer in at least 20 tokens. You can change only the "
            "client."
        ),
        hints=lambda: [
            _("The status is 400, so the server refused this one request. Read its numbers."),
            _("The limit covers the prompt and the longest answer that you allow."),
            _("The policy is about 180 tokens long. Lower `max_tokens` to 60 or less."),
        ],
        broken="""
            import os
            from openai import OpenAI

            client = OpenAI(base_url=os.environ["VLLM_URL"] + "/v1", api_key=os.environ["VLLM_API_KEY"])
            policy = "Unopened items can be returned within a month. " * 18
            reply = client.completions.create(
                model="assistant", prompt=policy, max_tokens=200, extra_body={"min_tokens": 20}
            )
            print(reply.choices[0].text)
            """,  # noqa: E501
        fix={"max_tokens=200": "max_tokens=40"},
        attempt=partial(rig.client_is_answered, prompt_tokens=170, output_tokens=20),
    ),
    Case(
        name="flagship",
        cause="cuda-out-of-memory",
        needs="gpu",
        ticket=lambda: _(
            "The team wants to try its largest model on this card, with random weights so that "
            "nothing large is downloaded. Get a model answering; `$MODEL` is the workbook's own."
        ),
        hints=lambda: [
            _("Which step was vLLM in when it failed?"),
            _("The weights are loaded before any cache exists, so no cache flag can help."),
            _("Serve a model whose weights fit. `servinglab plan` says which do."),
        ],
        broken=f"""
            vllm serve {FLAGSHIP}
              --load-format dummy
              --max-model-len 512
              --enforce-eager
            """,
        fix={FLAGSHIP: "$MODEL"},
        attempt=partial(rig.serves, tokens=500),
        model_without_weights=FLAGSHIP,  # The real weights are 470 GB.
        example="""
            (EngineCore pid=412) INFO Starting to load model Qwen/Qwen3-235B-A22B...
            (EngineCore pid=412) ERROR Failed to load model - not enough GPU memory.
            (EngineCore pid=412) torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB. GPU 0 has a total capacity of 23.55 GiB of which 1.21 GiB is free.
            (APIServer pid=377) RuntimeError: Engine core initialization failed. See root cause above.
            """,  # noqa: E501
    ),
    Case(
        name="rush-hour",
        cause="cuda-out-of-memory",
        needs="gpu",
        ticket=lambda: _(
            "This server starts well. At rush hour a second job takes 15% of the card, and one of "
            "the two crashes. Both must keep running."
        ),
        hints=lambda: [
            _("It failed after it had served requests, so the weights and the cache did fit."),
            _("The cache never grows. What else on the card wanted memory?"),
            _("Lower `--gpu-memory-utilization` to leave room for the other job, and a margin."),
        ],
        broken="""
            vllm serve $MODEL
              --max-model-len 2048
              --gpu-memory-utilization 0.88
              --enforce-eager
            """,
        fix={"0.88": "0.65"},
        attempt=rig.serves_beside_a_neighbour,
        example="""
            (APIServer pid=377) INFO: 127.0.0.1:50112 - "POST /v1/completions HTTP/1.1" 200 OK
            (APIServer pid=377) INFO Running: 32 reqs, Waiting: 0 reqs, GPU KV cache usage: 9.4%
            (EngineCore pid=412) ERROR EngineCore encountered a fatal error.
            (EngineCore pid=412) torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 192.00 MiB. GPU 0 has a total capacity of 23.55 GiB of which 11.06 MiB is free. Process 655 has 2.41 GiB memory in use.
            (APIServer pid=377) vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.
            """,  # noqa: E501
    ),
    Case(
        name="shop-chat",
        cause="model-not-served",
        ticket=lambda: _(
            "Since the server was redeployed, the shop's chat gets no answers. The server is "
            "healthy and holds the same model as before. Mend the client."
        ),
        hints=lambda: [
            _("The server did answer. What does it say that it cannot find?"),
            _("A server can serve a model under any name. `client.models.list()` gives it."),
            _("Ask for `client.models.list().data[0].id` in place of the repository's name."),
        ],
        broken="""
            import os
            from openai import OpenAI

            url, key = os.environ["VLLM_URL"], os.environ["VLLM_API_KEY"]
            client = OpenAI(base_url=url + "/v1", api_key=key)
            model = os.environ["MODEL"]
            print(client.completions.create(model=model, prompt="Hello", max_tokens=8))
            """,
        fix={'os.environ["MODEL"]': "client.models.list().data[0].id"},
        attempt=rig.client_is_answered,
    ),
    Case(
        name="nightly-report",
        cause="unauthorized-key",
        ticket=lambda: _(
            "The nightly report has failed since the security review. The job's environment has "
            "`VLLM_URL` and `VLLM_API_KEY`. Mend the client."
        ),
        hints=lambda: [
            _("Status 401 is about who is asking, not about what is asked."),
            _("vLLM reads the key from one header only, in the form that OpenAI's client sends."),
            _("Send the header `Authorization`, with `Bearer`, a space and the key."),
        ],
        broken="""
            import os
            import httpx

            url, key = os.environ["VLLM_URL"], os.environ["VLLM_API_KEY"]
            body = {"model": "assistant", "prompt": "Sales were", "max_tokens": 8}
            headers = {"X-API-Key": key}
            reply = httpx.post(url + "/v1/completions", json=body, headers=headers, timeout=60)
            print(reply.raise_for_status().json())
            """,
        fix={'"X-API-Key": key': '"Authorization": f"Bearer {key}"'},
        attempt=rig.client_is_answered,
    ),
    Case(
        name="help-desk",
        cause="kv-cache-too-small-for-context",
        ticket=lambda: _(
            "The help desk's server does not start on its new, smaller machine. Conversations "
            "reach 1,000 tokens. The cache's budget cannot grow."
        ),
        hints=lambda: [
            _("Find the `ValueError`. It compares what one request may need with what there is."),
            _("vLLM starts only if a request of the greatest allowed length fits in the cache."),
            _("Set `--max-model-len` between 1,000 and the length that the message estimates."),
        ],
        broken="""
            vllm serve $MODEL
              --max-model-len 8192
              --kv-cache-memory-bytes 96M
            """,
        fix={"8192": "1024"},
        attempt=partial(rig.serves, tokens=1000, cache_bytes=96 * 2**20),
    ),
    Case(
        name="contract-reader",
        cause="context-longer-than-model",
        ticket=lambda: _(
            "The contract reader's command was copied from a blog post about a larger model. It "
            "must serve requests of 1,000 tokens on one device."
        ),
        hints=lambda: [
            _("vLLM stops at the first fault that it meets. There may be another behind it."),
            _("The model's `config.json` bounds the length, and how its heads can be split."),
            _("Allow 8,192 tokens at most, and leave out `--tensor-parallel-size`."),
        ],
        broken="""
            vllm serve $MODEL
              --max-model-len 131072
              --tensor-parallel-size 2
              --kv-cache-memory-bytes 512M
            """,
        fix={"131072": "4096", "  --tensor-parallel-size 2\n": ""},
        attempt=partial(rig.serves, tokens=1000),
    ),
]
