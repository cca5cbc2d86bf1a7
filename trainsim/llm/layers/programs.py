"""A transformer as einsum programs, and each kind of parallelism as a layout of their dims.

A sequence is cut into `context` pieces of `seq` tokens. Between the matrix products the same tokens are
called `part`, so sequence parallelism is one more layout rule. Heads are `shard` x `kv` x `group`.
"""

from functools import cache

from trainsim.mesh.rules import Derivation, derive
from trainsim.mesh.steps import parse

EMBEDDING_TEXT = """
found[batch context seq hidden] = lookup(w_table[vocab hidden])
y[batch context part hidden] = reshape(found)
"""

_NORM = """
normed = norm(x[batch context part hidden])
"""

_WHOLE = """
whole[batch context seq hidden] = regather(normed)
"""

_LOSS = """
logits[batch context seq vocab] = whole * w_table[vocab hidden]
wide = cast(logits)
peak[batch context seq] = max(wide)
total[batch context seq] = sum(wide)
picked[batch context seq] = lookup(wide)
"""

_GROUPED_QKV = """
qkv[batch context seq shard qkv] = whole * w_qkv[hidden shard qkv]
q[batch context seq shard kv group qk_dim] = slice(qkv)
k[batch context seq shard kv qk_dim] = slice(qkv)
v[batch context seq shard kv v_dim] = slice(qkv)
"""

_PLAIN_QUERY = """
q[batch context seq shard kv group qk_dim] = whole * w_q[hidden shard kv group qk_dim]
"""

_LATENT_QUERY = """
q_down[batch context part q_rank] = normed * w_q_down[hidden q_rank]
q_whole[batch context seq q_rank] = regather(q_down)
q[batch context seq shard kv group qk_dim] = q_whole * w_q_up[q_rank shard kv group qk_dim]
"""

_LATENT_KEYS = """
kv_down[batch context part kv_rank] = normed * w_kv_down[hidden kv_rank]
kv_whole[batch context seq kv_rank] = regather(kv_down)
kv_up[batch context seq shard kv kv_width] = kv_whole * w_kv_up[kv_rank shard kv kv_width]
rope[batch context part rope_dim] = normed * w_rope[hidden rope_dim]
rope_whole[batch context seq rope_dim] = reshape(rope)
k[batch context seq shard kv qk_dim] = rotate(kv_up, rope_whole)
v[batch context seq shard kv v_dim] = slice(kv_up)
"""

# Every rank's queries meet all keys, which travel round a ring and are not kept.
_RING = """
keys[batch span key shard kv qk_dim] = regather(k)
values[batch span key shard kv v_dim] = regather(v)
scores[batch context seq shard kv group span key] = q * keys
odds = softmax(scores)
kept_odds = {dropout}(odds)
mixed[batch context seq shard kv group v_dim] = {odds} * values
"""

# The context axis moves from the tokens to the heads, and back.
_ALL_TO_ALL = """
queries[batch all seq shard kv_part group qk_dim] = reshape(q)
keys[batch span key shard kv_part qk_dim] = reshape(k)
values[batch span key shard kv_part v_dim] = reshape(v)
scores[batch all seq shard kv_part group span key] = queries * keys
odds = softmax(scores)
kept_odds = {dropout}(odds)
attended[batch all seq shard kv_part group v_dim] = {odds} * values
mixed[batch context seq shard kv group v_dim] = reshape(attended)
"""

_PROJECTION = """
out[batch context seq hidden] = mixed * w_out[shard kv group v_dim hidden]
"""

_MLP = """
up[batch context seq gates ffn] = whole * w_up[hidden gates ffn]
active[batch context seq ffn] = activation(up)
out[batch context seq hidden] = active * w_down[ffn hidden]
"""

_SCATTER = """
scattered[batch context part hidden] = reshape(out)
"""

_RESIDUAL = """
kept_out = {dropout}(scattered)
y = add(x, {scattered})
"""

_ROUTER = """
affinity[batch context part choices] = normed * w_router[hidden choices]
gate = softmax(affinity)
"""

# A rank holds `slot` token copies for each expert. On arrival the expert axis cuts the experts instead.
EXPERTS_TEXT = """
sent[copy source expert piece slot hidden] = permute(tokens[copy source piece token hidden])
arrived[copy sender own piece slot hidden] = reshape(sent)
pooled[copy sender own pieces slot hidden] = regather(arrived)
up[copy sender own pieces slot gates expert_ffn] = pooled * w_up[own hidden gates expert_ffn]
active[copy sender own pieces slot expert_ffn] = activation(up)
out[copy sender own pieces slot hidden] = active * w_down[own expert_ffn hidden]
summed[copy sender own piece slot hidden] = reshape(out)
returned[copy source expert piece slot hidden] = reshape(summed)
y[copy source piece token hidden] = permute(returned)
"""

# All of a stage's weights as one flat buffer. ZeRO is a layout of `stored`.
_BUFFER = """
used[parameter] = {gather}(w_stored[stored])
y[sharing copying] = x[sharing copying parameter] * used
"""

ATTENTION_CORE = frozenset({"scores", "odds", "kept_odds", "mixed", "attended"})
FP32_TENSORS = frozenset({"wide", "peak", "total", "picked"})

_LAYOUT = {
    "batch": "dp",
    "context": "cp",
    "kv_part": "cp",
    "shard": "tp",
    "ffn": "tp",
    "vocab": "tp",
    "copy": "edp",
    "source": "ep",
    "own": "ep",
    "piece": "etp",
    "expert_ffn": "etp",
}


def layout(sequence_parallel: bool) -> dict[str, str]:
    return _LAYOUT | ({"part": "tp"} if sequence_parallel else {})


def attention_text(*, latent: bool, latent_query: bool, cp_mode: str, dropout: bool) -> str:
    if latent:
        inputs = (_LATENT_QUERY if latent_query else _WHOLE + _PLAIN_QUERY) + _LATENT_KEYS
    else:
        inputs = _WHOLE + _GROUPED_QKV
    core = _RING if cp_mode == "ring" else _ALL_TO_ALL
    return _with_dropout(_NORM + inputs + core + _PROJECTION + _SCATTER + _RESIDUAL, dropout)


def mlp_text(*, dropout: bool) -> str:
    return _with_dropout(_NORM + _WHOLE + _MLP + _SCATTER + _RESIDUAL, dropout)


def router_text(*, shared_experts: bool) -> str:
    """The part of an MoE layer that lies on the dense grid."""
    shared = _WHOLE + _MLP + _SCATTER + "y = add(x, scattered)" if shared_experts else "y = add(x, normed)"
    return _NORM + _ROUTER + shared


LOSS_TEXT = _NORM + _WHOLE + _LOSS


def _with_dropout(text: str, dropout: bool) -> str:
    if dropout:
        return text.format(dropout="dropout", odds="kept_odds", scattered="kept_out")
    lines = (line for line in text.splitlines() if "{dropout}" not in line)
    return "\n".join(lines).format(odds="odds", scattered="scattered")


def _derive(text: str, dims_to_axes: dict[str, str]) -> Derivation:
    steps = parse(text)
    weights = {tensor.name for step in steps for tensor in step.inputs if tensor.name.startswith("w_")}
    return derive(steps, weights, dims_to_axes)


@cache
def derivation(text: str, sequence_parallel: bool) -> Derivation:
    return _derive(text, layout(sequence_parallel))


@cache
def buffer_derivation(zero: int) -> Derivation:
    """How weights and gradients move along the axes `shard` and `replica` at this ZeRO stage."""
    text = _BUFFER.format(gather="regather" if zero == 3 else "reshape")
    return _derive(text, {"sharing": "shard", "copying": "replica"} | ({"stored": "shard"} if zero else {}))
