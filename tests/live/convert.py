"""Downloads SmolLM2-1.7B-Instruct and writes it as a GGUF file with a template for tool calls.

Usage: convert.py OUT.gguf
"""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


def read_tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """NumPy has no bfloat16, but one is just the upper half of a float32."""
    with path.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = np.fromfile(file, np.uint8)
    index.pop("__metadata__", None)
    for name, entry in index.items():
        assert entry["dtype"] == "BF16"
        halves = data[slice(*entry["data_offsets"])].view(np.uint16)
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def interleave(weights: np.ndarray, heads: int) -> np.ndarray:
    """llama.cpp rotates neighbouring rows of a head, where Transformers rotates its halves."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, template: str) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    vocabulary = tokenizer["model"]["vocab"] | special
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    writer.add_add_bos_token(False)
    settings = gguf.SpecialVocab(folder, load_merges=True)
    settings.chat_template = template
    settings.add_to_gguf(writer)


def download(model: str, *more: str) -> Path:
    return Path(snapshot_download(model, allow_patterns=[*FILES, *more]))


def add_tensor(writer: gguf.GGUFWriter, name: str, weights: np.ndarray) -> None:
    quantised = gguf.GGMLQuantizationType.Q8_0
    if weights.ndim == 2 and "position" not in name:
        writer.add_tensor(name, gguf.quantize(weights, quantised), raw_dtype=quantised)
    else:
        writer.add_tensor(name, weights)


def save(writer: gguf.GGUFWriter, output: Path) -> None:
    draft = output.with_suffix(".part")
    writer.write_header_to_file(draft)
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.replace(output)


def language_model(
    folder: Path, config: dict[str, Any], tensors: Iterable[tuple[str, np.ndarray]], template: str
) -> gguf.GGUFWriter:
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(None, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_tokenizer(writer, folder, template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source_name, weights in tensors:
        name = names.get_name(source_name, try_suffixes=[".weight"])
        if count := heads.get(source_name.split(".")[-2]):
            weights = interleave(weights, count)
        add_tensor(writer, name, weights)
    return writer


def convert(output: Path) -> None:
    folder = download(MODEL)
    config = json.loads((folder / "config.json").read_text())
    tensors = read_tensors(folder / "model.safetensors")
    template = Path(__file__).with_name("tools.jinja").read_text()
    save(language_model(folder, config, tensors, template), output)


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
