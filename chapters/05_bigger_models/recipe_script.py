"""`SCRIPT MODEL RECIPE TEXT FOLDER`: apply lab 05's recipe, and print what it cost, as JSON.

It runs in llmcompressor's environment, so it imports nothing of ours.
"""

import json
import sys


def main(source: str, recipe: str, text: str, folder: str) -> dict[str, object]:
    import torch
    from llmcompressor import oneshot  # type: ignore[import-not-found]
    from llmcompressor.modifiers import quantization  # type: ignore[import-not-found]
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(source)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokens = tokenizer(text, return_tensors="pt").input_ids
    torch.set_grad_enabled(False)
    before = model(tokens).logits[0].log_softmax(-1)
    try:
        oneshot(model, recipe=quantization.QuantizationModifier(**json.loads(recipe)))
    except Exception as error:  # A bad recipe raises many kinds, and each is the learner's hint.
        return {"error": f"{type(error).__name__}: {str(error)[:400]}"}
    after = model(tokens, labels=tokens)
    divergence = (before.exp() * (before - after.logits[0].log_softmax(-1))).sum(-1).mean()
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return {"divergence": divergence.item(), "perplexity": after.loss.exp().item()}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
