# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf", "huggingface_hub", "ml_dtypes", "numpy", "safetensors"]
# ///
"""Convert SmolLM2-135M-Instruct to a GGUF file that llama-server can load.

Usage:
    python scripts/make_gguf.py smollm2.gguf [--type {q8_0,f16,f32}]
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (importing it teaches numpy about bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
TYPES = {
    "q8_0": (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
    "f16": (gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "f32": (gguf.GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
}


def fetch_json(filename: str) -> Any:
    """Download one of the model's JSON files and parse it."""
    return json.loads(Path(hf_hub_download(REPO, filename)).read_bytes())


def add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    """Record the model's dimensions."""
    writer.add_name(REPO.split("/")[1])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    """Record the byte-level BPE vocabulary and the chat template."""
    tokenizer = fetch_json("tokenizer.json")
    vocab: dict[str, int] = tokenizer["model"]["vocab"]
    special = {t["content"] for t in tokenizer["added_tokens"] if t["special"]}
    tokens = sorted(vocab, key=vocab.__getitem__)
    kinds = gguf.TokenType

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if token in special else kinds.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_add_bos_token(False)  # the chat template already starts with it
    writer.add_chat_template(fetch_json("tokenizer_config.json")["chat_template"])


def pair_rotary_rows(weight: NDArray[np.float32], head_dim: int) -> NDArray[np.float32]:
    """Reorder each head's rows so that rotary partners are neighbours.

    The checkpoint rotates row i with row i + head_dim/2, whereas llama.cpp
    rotates row 2i with row 2i + 1.
    """
    head, row = np.divmod(np.arange(len(weight)), head_dim)
    order: NDArray[np.intp] = head * head_dim + row // 2 + (row % 2) * (head_dim // 2)
    return weight[order]


def add_weights(writer: gguf.GGUFWriter, config: dict[str, Any], kind: gguf.GGMLQuantizationType) -> None:
    """Store matrices as `kind`, and norm vectors as float32."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    for source, raw in load_file(hf_hub_download(REPO, "model.safetensors")).items():
        name = names.get_name(source, try_suffixes=(".weight",))
        if name is None:
            raise ValueError(f"no GGUF name for tensor {source}")
        weight = raw.astype(np.float32)
        if source.endswith(("q_proj.weight", "k_proj.weight")):
            weight = pair_rotary_rows(weight, head_dim)
        if weight.ndim == 1:
            writer.add_tensor(name, weight)
        else:
            writer.add_tensor(name, gguf.quantize(weight, kind), raw_dtype=kind)


def main() -> None:
    parser = argparse.ArgumentParser(description=f"Convert {REPO} to GGUF.")
    parser.add_argument("output", type=Path, help="GGUF file to write")
    parser.add_argument("--type", choices=TYPES, default="q8_0", help="weight format")
    args = parser.parse_args()
    kind, file_type = TYPES[args.type]

    config = fetch_json("config.json")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(args.output, "llama")
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    add_architecture(writer, config)
    add_tokenizer(writer, config)
    add_weights(writer, config, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    print(f"wrote {args.output} ({args.output.stat().st_size / 1e6:.0f} MB)")


if __name__ == "__main__":
    main()
