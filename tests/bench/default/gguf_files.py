"""A dense Llama's or Granite's tensors, to and from GGUF files."""

import gguf

from support.tensors import read_config, read_folder

OUTER = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
# A module with two names is the two, one above the other.
INNER = {
    "input_layernorm": ["attn_norm"],
    "self_attn.q_proj": ["attn_q"],
    "self_attn.k_proj": ["attn_k"],
    "self_attn.v_proj": ["attn_v"],
    "self_attn.o_proj": ["attn_output"],
    "post_attention_layernorm": ["ffn_norm"],
    "mlp.gate_proj": ["ffn_gate"],
    "mlp.up_proj": ["ffn_up"],
    "mlp.down_proj": ["ffn_down"],
    "shared_mlp.input_linear": ["ffn_gate", "ffn_up"],
    "shared_mlp.output_linear": ["ffn_down"],
}


def views(tensors, config):
    """By GGUF's names, views of a checkpoint's tensors with the rows in GGUF's order."""
    head, found = config["hidden_size"] // config["num_attention_heads"], {}
    for name, values in tensors.items():
        module = name.removesuffix(".weight")
        if module in OUTER:
            found[f"{OUTER[module]}.weight"] = values
            continue
        _, _, layer, inner = module.split(".", 3)
        parts = values.reshape(len(INNER[inner]), -1, *values.shape[1:])
        for part, view in zip(INNER[inner], parts, strict=True):
            turned = part in ("attn_q", "attn_k")
            found[f"blk.{layer}.{part}.weight"] = (
                view.reshape(-1, 2, head // 2, view.shape[1]).swapaxes(1, 2) if turned else view
            )
    return found


def read(path, folder):
    """The file's weights in fp32, under the names that they have in the checkpoint `folder`."""
    tensors = read_folder(folder)
    places = views(tensors, read_config(folder))
    for tensor in gguf.GGUFReader(path).tensors:
        place = places.pop(tensor.name)
        place[...] = gguf.dequantize(tensor.data, tensor.tensor_type).reshape(place.shape)
    assert not places, f"{path} lacks {list(places)}"
    return tensors


def write_unquantized(path, quantized, folder):
    """The keys of the file `quantized`, with the tensors of the checkpoint `folder` in bf16."""
    reader, bf16 = gguf.GGUFReader(quantized), gguf.GGMLQuantizationType.BF16
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.")):
            writer.add_key_value(key, field.contents(), *field.types)
    for name, values in views(read_folder(folder), read_config(folder)).items():
        if values.ndim == 1:
            writer.add_tensor(name, values)
        else:
            rows = values.reshape(-1, values.shape[-1])
            writer.add_tensor(name, gguf.quantize(rows, bf16), raw_dtype=bf16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
