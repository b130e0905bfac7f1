"""Options that change a layer's results, but that its parameters cannot carry."""

from typing import NamedTuple

from jax_haste import _checks
from jax_haste._function import RecurrentFunction
from jax_haste.convert._stack import Stack


class Options(NamedTuple):
    activation: str = "tanh"
    reverse: bool = False


def activations_of(function: RecurrentFunction) -> tuple[str, ...]:
    return ("tanh", "relu") if function.cell.has_activation else ("tanh",)


def confirm(
    function: RecurrentFunction, needed: Options, told: Options, about_order: str = ""
) -> None:
    """Raises unless the caller has named the options that the other library's layer needs.

    `about_order` says how to get that library's order of outputs from a reversed layer.
    """
    _checks.choice("activation", told.activation, activations_of(function))
    if needed == told:
        return
    keywords = ", ".join(
        f"{name}={value!r}"
        for name, value, given, default in zip(
            Options._fields, needed, told, Options(), strict=True
        )
        if value != given or value != default
    )
    raise ValueError(
        f"this layer needs {keywords}, which its parameters cannot carry. Pass {keywords} to the "
        f"converter, and again where you run it: {function!r}(params, x, {keywords}), or the "
        f"same on the module from flax_layers.{about_order if needed.reverse else ''}"
    )


def check_export(function: RecurrentFunction, stack: Stack, options: Options) -> None:
    _checks.choice("activation", options.activation, activations_of(function))
    if options.reverse and len(stack[0]) == 2:
        raise ValueError(
            "reverse=True needs a one-way layer, but params are a bidirectional layer's, "
            "whose first direction always runs forward in the other library"
        )
