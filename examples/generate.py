"""Generates text greedily with a Hugging Face model that uses Rowpool's embedding and RoPE."""

import argparse
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import rowpool

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load(name: str, device: str, dtype: str) -> tuple[Any, Any]:
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    return model.to(device), AutoTokenizer.from_pretrained(name)


def generate(model: Any, tokenizer: Any, prompt: str, max_tokens: int) -> list[int]:
    """The ids of the tokens that follow the prompt."""
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
    else:
        inputs = tokenizer(prompt, return_token_type_ids=False, return_tensors="pt")
    output = model.generate(**inputs.to(model.device), max_new_tokens=max_tokens, do_sample=False)
    tokens: list[int] = output[0, inputs.input_ids.size(1) :].tolist()
    return tokens


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("prompt", nargs="?", default="What is the capital of France?", help="the text to answer")
    add("--model", default=DEFAULT_MODEL, help="a name on the Hugging Face Hub, or a folder")
    add("--max-tokens", type=int, default=64, help="the most tokens to generate")
    devices = ["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]
    add("--device", default=devices[0], choices=devices, help="where to run")
    add("--dtype", default="float32", choices=["float32", "float16", "bfloat16"], help="of weights")
    args = parser.parse_args()
    if not args.prompt:
        parser.error("the prompt is empty")
    if args.max_tokens < 1:
        parser.error(f"--max-tokens is {args.max_tokens}; it must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    try:
        model, tokenizer = load(args.model, args.device, args.dtype)
        rowpool.transformers.patch(model)
    except Exception as error:  # noqa: BLE001 - Each library has its own for a damaged file.
        raise SystemExit(f"error: {args.model}: {error}") from None
    tokens = generate(model, tokenizer, args.prompt, args.max_tokens)
    print(tokenizer.decode(tokens, skip_special_tokens=True))


if __name__ == "__main__":
    main()
