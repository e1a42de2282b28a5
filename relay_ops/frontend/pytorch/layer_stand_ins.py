"""Stand-ins for transforms and recurrent layers, whose own shape rules fix a length or branch on it.

Each has the name and the schema of the ATen operator that it stands for, and so shares that one's converter.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from relay_ops.frontend.pytorch.node import per_axis
from relay_ops.frontend.pytorch.stand_ins import Replacement, traced_operator

_aten = torch.ops.aten


def _twin(op: Any, example: Callable[..., Any], suffix: str = "") -> Any:
    """`example` is given every argument by its name."""
    schema = op._schema
    defaults = {argument.name: argument.default_value for argument in schema.arguments}

    def by_name(*args: Any, **keywords: Any) -> Any:
        return example(defaults | dict(zip(defaults, args, strict=False)) | keywords)

    text = str(schema)
    return traced_operator(
        schema.name.removeprefix("aten::")
        + suffix
        + text[text.index("(") :].replace(" int? length", " SymInt? length"),
        by_name,
    )


def _transformed(op: Any, given: dict[str, Any]) -> torch.Tensor:
    data, sizes, dims, norm = given.values()
    # PyTorch checks the arguments on a tensor of fixed sizes. Only a real side of 4 makes a complex one of 3.
    small = op(data.new_empty([4] * data.ndim), [4] * len(sizes) if isinstance(sizes, list) else None, dims, norm)
    sizes = [] if sizes is None else per_axis(sizes, 1)
    axes, shape = range(data.ndim)[-len(sizes) :] if dims is None else per_axis(dims, 1), list(data.shape)
    if not small.is_complex():
        shape[axes[-1]] = 2 * (shape[axes[-1]] - 1)
    for axis, size in zip(axes, sizes, strict=False):
        shape[axis] = shape[axis] if isinstance(size, int) and size == -1 else size
    if small.is_complex() and 3 in small.shape:
        shape[axes[-1]] = shape[axes[-1]] // 2 + 1
    return small.new_empty(shape)


def _signal(given: dict[str, Any]) -> torch.Tensor:
    spectra, points, length = given["self"], given["n_fft"], given["length"]
    *batch, bins, frames = spectra.shape
    onesided = bins != points if given["onesided"] is None else given["onesided"]
    torch._check(bins == (points // 2 + 1 if onesided else points))
    if not spectra.is_complex() or (onesided and given["return_complex"]):
        raise ValueError("istft needs complex spectra, with both sides if its result is complex")
    if length is None:
        length = (given["hop_length"] or points // 4) * (frames - 1) + (points % 2 if given["center"] else points)
    return spectra.new_empty(*batch, length, dtype=None if given["return_complex"] else spectra.dtype.to_real())


def _states(given: dict[str, Any]) -> tuple[torch.Tensor, ...]:
    data, states = given["input" if "input" in given else "data"], per_axis(given["hx"], 1)
    outputs = data.new_empty(*data.shape[:-1], states[0].shape[2] * (1 + given["bidirectional"]))
    return outputs, *(state.new_empty(state.shape) for state in states)


def _vector(name: str, settings: str, length: Callable[[Any], Any]) -> Any:
    return traced_operator(
        f"{name}(SymInt n, {settings}, *, ScalarType? dtype=None, Device? device=None) -> Tensor",
        lambda n, *settings, **placement: torch.empty(length(n), **placement),
    )


_TRANSFORMS = {
    name: _twin(op := getattr(_aten, f"fft_{name}").default, partial(_transformed, op))
    for name in (f"{kind}fft{axes}" for kind in ("", "i", "r", "ir", "h", "ih") for axes in ("", "2", "n"))
}
_RECURRENT = {
    name: (_twin(getattr(_aten, name).input, _states), _twin(getattr(_aten, name).data, _states, "_packed"))
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
}
_ISTFT = _twin(_aten.istft.default, _signal)
_VECTORS = {
    (torch.fft, "fftfreq"): _vector("fft_fftfreq", "float d=1.0", lambda n: n),
    (torch.fft, "rfftfreq"): _vector("fft_rfftfreq", "float d=1.0", lambda n: n // 2 + 1),
    **{
        (torch, name): _vector(name, "bool periodic=True", lambda n: n)
        for name in ("hann_window", "hamming_window", "blackman_window")
    },
}


def replacements() -> Iterator[Replacement]:
    yield from ((torch.fft, name, partial(_of_tensor, op)) for name, op in _TRANSFORMS.items())
    yield from ((torch._VF, name, partial(_recurrent, *ops)) for name, ops in _RECURRENT.items())
    yield from ((owner, name, partial(_of_length, op)) for (owner, name), op in _VECTORS.items())
    yield torch, "istft", partial(_of_tensor, _ISTFT)
    yield torch._VF, "_pack_padded_sequence", _pack
    yield torch._VF, "_pad_packed_sequence", _unpack
    yield from ((layer, "check_forward_args", _check_unless_packed) for layer in (torch.nn.RNNBase, torch.nn.LSTM))
    yield torch._VF, "cdist", _distances


def _of_tensor(op: Any, usual: Callable[..., Any], input: torch.Tensor, *args: Any, **keywords: Any) -> torch.Tensor:
    return (op if _takes(op, args, keywords) else usual)(input, *args, **keywords)


def _of_length(op: Any, usual: Callable[..., Any], *args: Any, **keywords: Any) -> torch.Tensor:
    is_free = args and isinstance(args[0], torch.SymInt)
    return (op if is_free and _takes(op, args[1:], keywords) else usual)(*args, **keywords)


def _takes(op: Any, args: Sequence[Any], keywords: dict[str, Any]) -> bool:
    """Whether it has these arguments after its first."""
    names = [argument.name for argument in op._schema.arguments if argument.kwarg_only]
    positional = [argument.name for argument in op._schema.arguments[1:] if not argument.kwarg_only]
    return len(args) <= len(positional) and keywords.keys() <= {*names, *positional}


def _recurrent(padded: Any, packed: Any, usual: Callable[..., Any], data: torch.Tensor, *args: Any) -> Any:
    return (padded if data.ndim == 3 else packed)(data, *args)


def _check_unless_packed(usual: Callable[..., Any], layer: Any, data: torch.Tensor, state: Any, counts: Any) -> None:
    """The batch of packed sequences depends on data, so the converter checks it."""
    if counts is None:
        usual(layer, data, state, counts)


def _pack(usual: Callable[..., Any], data: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> Any:
    data = data.transpose(0, 1) if batch_first else data
    torch._check(lengths.shape[0] == data.shape[1])
    fit = (lengths > 0) & (lengths <= data.shape[0])
    torch._assert_async(fit.all(), "a length is below 1, or above that of the padded sequences")
    torch._assert_async((lengths == lengths.sort(descending=True)[0]).all(), "the lengths must be in decreasing order")
    longest = lengths.max().item()
    torch._check(longest >= 1)
    torch._check(longest <= data.shape[0])
    counts = (torch.arange(longest)[:, None] < lengths).sum(1)
    return data[torch.arange(data.shape[0])[:, None] < lengths], counts


def _unpack(
    usual: Callable[..., Any], data: torch.Tensor, counts: torch.Tensor, batch_first: bool, fill: float, length: Any
) -> Any:
    counts = torch.nn.functional.pad(counts, (0, length - counts.shape[0]))
    is_present = torch.arange(counts.max().item()) < counts[:, None]
    padded = data.new_full((*is_present.shape, *data.shape[1:]), fill).index_put([is_present], data)
    return padded.transpose(0, 1) if batch_first else padded, is_present.sum(0)


def _distances(usual: Callable[..., Any], first: torch.Tensor, second: torch.Tensor, order: float, *method: Any) -> Any:
    """PyTorch would choose a method by the number of points."""
    return _aten._cdist_forward(first, second, float(order), 2)
