"""Downloads SmolVLM-256M-Instruct and writes its two halves as GGUF files.

Usage: convert_vision.py OUT.gguf

The half that reads images goes beside it, as OUT.mmproj.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from convert import add_tensor, download, language_model, read_tensors, save

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
SEEING = ("model.vision_model.", "model.connector.")


def projector(config: dict[str, Any], tensors: dict[str, np.ndarray]) -> gguf.GGUFWriter:
    vision = config["vision_config"]
    writer = gguf.GGUFWriter(None, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_preproc_image_size(vision["image_size"])  # One tile, in place of sixteen.
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_use_gelu(True)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for name, weights in tensors.items():
        add_tensor(writer, names.get_name(name, try_suffixes=[".weight", ".bias"]), weights)
    return writer


def convert(output: Path) -> None:
    folder = download(MODEL, "chat_template.json")
    config = json.loads((folder / "config.json").read_text())
    template = json.loads((folder / "chat_template.json").read_text())["chat_template"]
    tensors = dict(read_tensors(folder / "model.safetensors"))
    seeing = {name: tensors.pop(name) for name in list(tensors) if name.startswith(SEEING)}
    save(projector(config, seeing), output.with_suffix(".mmproj"))
    speaking = [(name.replace("text_model.", ""), weights) for name, weights in tensors.items()]
    save(language_model(folder, config["text_config"], speaking, template), output)


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
