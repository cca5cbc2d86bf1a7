"""A decoder-only transformer's shape."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Experts:
    count: int
    top_k: int
    ffn_hidden: int
    layers: frozenset[int]  # the MoE layers; the others have the model's dense MLP
    shared_ffn_hidden: int = 0  # width of all shared experts together
    groups: int = 1  # node-limited routing: a token reaches at most top_groups of these expert groups
    top_groups: int = 1


@dataclass(frozen=True, kw_only=True)
class LatentAttention:
    """DeepSeek's MLA. Queries and keys are head_dim + rope_head_dim wide; values v_head_dim."""

    q_rank: int  # 0: queries are not compressed
    kv_rank: int
    rope_head_dim: int
    v_head_dim: int


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn_hidden: int
    vocab: int
    gated_mlp: bool
    tied_embeddings: bool
    experts: Experts | None = None
    latent: LatentAttention | None = None
    window: int = 0  # tokens that a query sees in the windowed layers
    windowed_layers: frozenset[int] = frozenset()
    positions: int = 0  # rows of a learned position table
    # Norms, biases and the like: replicated weights that are too small to be einsums.
    small_parameters_per_layer: int = 0
    small_parameters_outside_layers: int = 0
    seq_len: int = 4096  # the usual training length, used when none is given
    global_batch: int = 0  # the published batch in sequences, if there is one
