"""The generation example, on the real model that it names."""

import sys
from pathlib import Path

import pytest
import torch
import transformers

import rowpool

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))

import generate

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def run_example(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["generate.py", *map(str, arguments)])
    generate.main()


@pytest.mark.download
@pytest.mark.parametrize("device", DEVICES)
def test_the_patched_model_generates_the_stock_tokens(device):
    model, tokenizer = generate.load(generate.DEFAULT_MODEL, device, "float32")
    request = (model, tokenizer, "Tell me a story about a lighthouse.", 16)
    expected = generate.generate(*request)
    assert len(expected) == 16
    rowpool.transformers.patch(model)
    assert generate.generate(*request) == expected


@pytest.mark.download
def test_the_example_answers_with_a_patched_model(monkeypatch, capsys):
    calls, rope = [], rowpool.rope
    monkeypatch.setattr(rowpool, "rope", lambda *given: calls.append(1) or rope(*given))
    run_example(monkeypatch, "--max-tokens", 8)
    assert "Paris" in capsys.readouterr().out
    assert len(calls) > 200  # A call for each of 30 layers and 8 tokens.


def test_a_folder_with_an_unknown_model_is_refused_by_name(monkeypatch, tmp_path):
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1, vocab_size=4)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    transformers.ByT5Tokenizer().save_pretrained(tmp_path)
    with pytest.raises(SystemExit, match=r"error: .*cannot patch GPT2LMHeadModel"):
        run_example(monkeypatch, "--model", tmp_path)


def test_damaged_weights_give_a_message(monkeypatch, tmp_path):
    transformers.LlamaConfig().save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_text("version 1\nsize 269060552\n")
    with pytest.raises(SystemExit, match=f"error: {tmp_path}: .*header"):
        run_example(monkeypatch, "--model", tmp_path)


def test_a_folder_without_a_model_is_named(monkeypatch, tmp_path):
    with pytest.raises(SystemExit, match=f"error: {tmp_path}: "):
        run_example(monkeypatch, "--model", tmp_path)
