"""Converts a SmolLM2 or Granite model to llama.cpp's format. The benchmarks use it too."""

import json

import gguf
import torch


def write_gguf(model, tokenizer, path):
    """The matrices stay in the model's own type, float32 or bfloat16."""
    config, is_granite = model.config, model.config.model_type == "granite"
    writer = gguf.GGUFWriter(path, config.model_type)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    vocabulary = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    facts = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "layer_norm_rms_eps": config.rms_norm_eps,
        "rope_freq_base": config.rope_parameters["rope_theta"],
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "refact" if is_granite else "smollm",
        "token_list": vocabulary,
        "token_types": [3 if n in tokenizer.added_tokens_decoder else 1 for n in range(len(vocabulary))],
        "token_merges": list(map(" ".join, merges)),
        "eos_token_id": tokenizer.eos_token_id,
        "add_bos_token": False,
        "chat_template": tokenizer.chat_template,
    }
    if is_granite:
        facts |= {
            f"{name}_scale": getattr(config, f"{name}_multiplier") for name in ("embedding", "residual", "attention")
        }
        facts["logit_scale"] = config.logits_scaling
    for name, value in facts.items():
        getattr(writer, f"add_{name}")(value)
    for name, weights in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:  # the two lay out a head's rotary pairs differently
            size = config.hidden_size // config.num_attention_heads
            weights = weights.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2)
        name, weights = names.get_name(name, try_suffixes=[".weight"]), weights.detach().cpu()
        if weights.dtype == torch.bfloat16 and weights.ndim == 2:
            writer.add_tensor(name, weights.view(torch.uint8).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(name, weights.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
