"""How each Hugging Face `model_type` becomes a model, weight for weight as transformers builds it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from traffic.errors import InputError
from trainsim.model import MAX_LAYERS, Experts, LatentAttention, Model
from trainsim.models.config import Config

_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts")
# Published Gemma 3 files leave out the keys that have these values.
_GEMMA3_DEFAULTS = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 262_208,
    "sliding_window": 4096,
}


def build_model(config: Config, name: str) -> Model:
    if config.get("model_type") is None:
        raise InputError(
            f"{config.path}: model_type is missing, but it names the architecture. "
            f"Give a Hugging Face config.json of one of these types: {', '.join(_FAMILIES)}."
        )
    family = str(config.get("model_type")).strip().lower()
    if family not in _FAMILIES:
        raise config.error(
            "model_type",
            "that architecture is not understood, and its keys could be misread. "
            f"Use one of: {', '.join(_FAMILIES)}.",
        )
    if family in ("gemma3", "llama4") and config.get("text_config") is not None:
        config = config.nested("text_config")  # the vision tower is left out
    model = _FAMILIES[family](config)
    for key in _EXPERT_COUNTS:
        if not model.experts and config.size(key, default=0, least=0) > 1:
            raise config.error(key, f"this {family} model has no expert layer. Correct the type or the keys.")
    return replace(model, name=name)


def _training_length(config: Config) -> int:
    """A long context is added after pre-training, so a large max_position_embeddings is not the answer."""
    for key in ("rope_scaling", "rope_parameters"):
        if original := config.nested(key).size("original_max_position_embeddings", default=0):
            return original
    longest = config.size("max_position_embeddings", "n_positions", default=2048, most=2**40)
    return longest if longest <= 8192 else 4096


def _shape(
    config: Config,
    *,
    gated: bool,
    tied: bool,
    ffn_key: str = "intermediate_size",
    kv_key: str = "num_key_value_heads",
    head_dim: int = 0,
) -> Model:
    """The matrices that all families share, with no norms or biases."""
    hidden = config.size("hidden_size", "n_embd", "n_embed")
    heads = config.size("num_attention_heads", "n_head")
    kv_heads = config.size(kv_key, default=heads)
    if heads % kv_heads:
        raise config.error(kv_key, f"it must divide the {heads} attention heads. Correct either.")
    head_dim = config.size("head_dim", default=head_dim)
    if not head_dim and hidden % heads:
        key = "n_head" if config.get("n_head") else "num_attention_heads"
        raise config.error(key, f"it must divide the hidden size {hidden}. Correct either, or add head_dim.")
    return Model(
        name="",
        layers=config.size("num_hidden_layers", "n_layer", most=MAX_LAYERS),
        hidden=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim or hidden // heads,
        ffn_hidden=config.size(ffn_key, default=None if gated else 4 * hidden),
        vocab=config.size("vocab_size"),
        gated_mlp=gated,
        tied_embeddings=config.flag("tie_word_embeddings", tied),
        seq_len=_training_length(config),
    )


def _plus(model: Model, per_layer: int, outside: int = 0) -> Model:
    return replace(
        model,
        small_parameters_per_layer=model.small_parameters_per_layer + per_layer,
        small_parameters_outside_layers=model.small_parameters_outside_layers + outside,
    )


def _qkv_biases(model: Model) -> int:
    return (model.heads + 2 * model.kv_heads) * model.head_dim


def _attention_biases(model: Model) -> int:
    return _qkv_biases(model) + model.hidden


def _mlp_biases(model: Model) -> int:
    return (2 if model.gated_mlp else 1) * model.ffn_hidden + model.hidden


def _windowed(model: Model, config: Config, layers: Iterable[int], key: str = "sliding_window") -> Model:
    """`layers` are the family's windowed layers, unless the config lists the type of each."""
    types = config.items("layer_types")
    if types is not None:
        known = ("full_attention", "sliding_attention", "chunked_attention")
        if len(types) != model.layers or any(kind not in known for kind in types):
            rule = f"it must give one of {', '.join(known)} for each of the {model.layers} layers"
            raise config.error("layer_types", f"{rule}. Correct it, or remove it.")
        layers = (layer for layer, kind in enumerate(types) if kind != "full_attention")
    window, chosen = config.size(key, default=0, least=0), frozenset(layers)
    return replace(model, window=window, windowed_layers=chosen) if window and chosen else model


def _all_but_every(period: int, model: Model) -> list[int]:
    return [layer for layer in range(model.layers) if (layer + 1) % period]


def _with_experts(
    model: Model, config: Config, layers: Iterable[int], *, width: int, shared: int = 0
) -> Model:
    count = config.size(*_EXPERT_COUNTS, most=65_536)
    top_k = config.size("num_experts_per_tok", "experts_per_token", most=count)
    groups = config.size("n_group", default=1)
    if count % groups:
        raise config.error("n_group", f"it must divide the {count} experts. Correct either.")
    top_groups = config.size("topk_group", default=groups, least=-(-top_k * groups // count), most=groups)
    experts = Experts(
        count=count,
        top_k=top_k,
        ffn_hidden=width,
        layers=frozenset(layers),
        shared_ffn_hidden=shared,
        groups=groups,
        top_groups=top_groups,
    )
    return replace(model, experts=experts) if experts.layers else model


def _gated(
    config: Config,
    *,
    tied: bool = False,
    biases: bool = False,
    ffn_key: str = "intermediate_size",
    head_dim: int = 0,
) -> Model:
    """The Llama block: a gated MLP, two RMS norms a layer and one at the end."""
    model = _shape(config, gated=True, tied=tied, ffn_key=ffn_key, head_dim=head_dim)
    attention = _attention_biases(model) * config.flag("attention_bias", biases)
    return _plus(model, 2 * model.hidden + attention, model.hidden)


def _llama(config: Config) -> Model:
    model = _gated(config)
    return _plus(model, _mlp_biases(model) * config.flag("mlp_bias", False))


def _mistral(config: Config) -> Model:
    model = _gated(config)
    return _windowed(model, config, range(model.layers))


def _mixtral(config: Config) -> Model:
    model = _mistral(config)
    return _with_experts(model, config, range(model.layers), width=model.ffn_hidden)


def _qwen(config: Config, *, version: int, head_dim: int = 0) -> Model:
    model = _gated(config, head_dim=head_dim)
    # Qwen2 has Q, K and V biases; Qwen3 has Q and K norms in their place.
    model = _plus(
        model, _qkv_biases(model) * config.flag("qkv_bias", True) if version == 2 else 2 * model.head_dim
    )
    if not config.flag("use_sliding_window", False):
        return model
    return _windowed(
        model, config, range(config.size("max_window_layers", default=28, least=0), model.layers)
    )


def _qwen_moe(config: Config, *, version: int) -> Model:
    model = _qwen(config, version=version)
    step = config.size("decoder_sparse_step", default=1)
    dense = config.layer_numbers("mlp_only_layers", model.layers) or frozenset()
    layers = frozenset(range(step - 1, model.layers, step)) - dense
    shared = config.size("shared_expert_intermediate_size", least=0) if version == 2 else 0
    model = _with_experts(model, config, layers, width=config.size("moe_intermediate_size"), shared=shared)
    # The shared expert's gate is counted once for the model, because not every layer has one.
    return _plus(model, 0, model.hidden * len(layers) * (version == 2))


def _deepseek(config: Config) -> Model:
    model = _shape(config, gated=True, tied=False, head_dim=1)
    latent = LatentAttention(
        q_rank=0 if config.is_null("q_lora_rank") else config.size("q_lora_rank", least=0),
        kv_rank=config.size("kv_lora_rank"),
        rope_head_dim=config.size("qk_rope_head_dim", least=0),
        v_head_dim=config.size("v_head_dim"),
    )
    model = replace(model, latent=latent, kv_heads=model.heads, head_dim=config.size("qk_nope_head_dim"))
    ranks = latent.q_rank + latent.kv_rank
    biases = (ranks + latent.rope_head_dim + model.hidden) * config.flag("attention_bias", False)
    model = _plus(model, 2 * model.hidden + ranks + biases, model.hidden)
    first = config.size("first_k_dense_replace", least=0)
    period = config.size("moe_layer_freq", default=1)
    layers = [layer for layer in range(first, model.layers) if layer % period == 0]
    width = config.size("moe_intermediate_size")
    shared = width * config.size("n_shared_experts", default=0, least=0, most=1024)
    return _with_experts(model, config, layers, width=width, shared=shared)


def _gemma(config: Config) -> Model:
    return _gated(config, tied=True, head_dim=256)


def _gemma2(config: Config, period: int = 2) -> Model:
    model = _gemma(config)
    return _windowed(_plus(model, 2 * model.hidden), config, _all_but_every(period, model))


def _gemma3(config: Config) -> Model:
    config = config.with_defaults(_GEMMA3_DEFAULTS)
    model = _gemma2(config, config.size("sliding_window_pattern", default=6))
    return _plus(model, 2 * model.head_dim)


def _gpt_oss(config: Config) -> Model:
    model = _gated(config, biases=True, head_dim=64)
    model = _with_experts(model, config, range(model.layers), width=model.ffn_hidden)
    # A sink for each head; a router bias and MLP biases for each expert.
    small = model.heads + config.size(*_EXPERT_COUNTS) * (1 + _mlp_biases(model))
    return _windowed(_plus(model, small), config, _all_but_every(2, model))


def _llama4(config: Config) -> Model:
    model = _gated(config, ffn_key="intermediate_size_mlp", head_dim=128)
    step = config.size("interleave_moe_layer_step", default=1)
    listed = config.layer_numbers("moe_layers", model.layers)
    layers = range(step - 1, model.layers, step) if listed is None else listed
    width = config.size("intermediate_size")
    model = _with_experts(model, config, layers, width=width, shared=width)
    chunked = _all_but_every(config.size("no_rope_layer_interval", default=4), model)
    return _windowed(model, config, chunked, key="attention_chunk_size")


def _plain(config: Config, *, tied: bool, ffn_key: str) -> Model:
    """The GPT block: a two-matrix MLP, biases everywhere, two layer norms a layer and one at the end."""
    model = _shape(config, gated=False, tied=tied, ffn_key=ffn_key)
    return _plus(model, 4 * model.hidden + _attention_biases(model) + _mlp_biases(model), 2 * model.hidden)


def _gpt2(config: Config) -> Model:
    positions = config.size("n_positions", "max_position_embeddings", default=1024)
    return replace(
        _plain(config, tied=True, ffn_key="n_inner"), positions=positions, seq_len=min(positions, 8192)
    )


def _gpt_neox(config: Config) -> Model:
    model = _plain(config, tied=False, ffn_key="intermediate_size")
    return model if config.flag("attention_bias", True) else _plus(model, -_attention_biases(model))


def _opt(config: Config) -> Model:
    model = _plain(config, tied=True, ffn_key="ffn_dim")
    if not config.flag("enable_bias", True):
        model = _plus(model, -_attention_biases(model) - _mlp_biases(model))
    if not config.flag("do_layer_norm_before", True) or config.flag("_remove_final_layer_norm", False):
        model = _plus(model, 0, -2 * model.hidden)
    width = config.size("word_embed_proj_dim", default=model.hidden)
    return replace(
        model,
        positions=config.size("max_position_embeddings", default=2048) + 2,
        embedding_hidden=0 if width == model.hidden else width,
    )


def _bloom(config: Config) -> Model:
    model = _plain(config, tied=True, ffn_key="n_inner")
    return _plus(model, 0, 2 * model.hidden)  # a norm after the embedding


def _falcon(config: Config, *, kv_key: str = "num_kv_heads", grouped: bool = False) -> Model:
    model = _shape(config, gated=False, tied=True, ffn_key="ffn_hidden_size", kv_key=kv_key)
    grouped = config.flag("new_decoder_architecture", grouped)
    if not grouped:
        model = replace(model, kv_heads=1 if config.flag("multi_query", True) else model.heads)
    norms = 2
    if config.flag("parallel_attn", True):
        norms = config.size("num_ln_in_parallel_attn", default=2 if grouped else 1, most=2)
    biases = (_attention_biases(model) + _mlp_biases(model)) * config.flag("bias", False)
    return _plus(model, 2 * norms * model.hidden + biases, 2 * model.hidden)


_FAMILIES: dict[str, Callable[[Config], Model]] = {
    "bloom": _bloom,
    "deepseek_v3": _deepseek,
    "falcon": _falcon,
    "gemma": _gemma,
    "gemma2": _gemma2,
    "gemma3": _gemma3,
    "gemma3_text": _gemma3,
    "gpt2": _gpt2,
    "gpt_neox": _gpt_neox,
    "gpt_oss": _gpt_oss,
    "kimi_k2": _deepseek,
    "llama": _llama,
    "llama4": _llama4,
    "llama4_text": _llama4,
    "mistral": _mistral,
    "mixtral": _mixtral,
    "opt": _opt,
    "qwen2": partial(_qwen, version=2),
    "qwen2_moe": partial(_qwen_moe, version=2),
    "qwen3": partial(_qwen, version=3, head_dim=128),
    "qwen3_moe": partial(_qwen_moe, version=3),
    "refinedweb": partial(_falcon, kv_key="n_head_kv", grouped=True),
    "refinedwebmodel": partial(_falcon, kv_key="n_head_kv"),
}
