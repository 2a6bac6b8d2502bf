"""What `torchleaf rule` says of the rules that need a run."""

PAGES = {
    "no-update": "An optimizer steps, and no parameter changes. Its learning rate is 0, or too "
    "small for the parameters' dtype. Raise the rate, or keep the weights in float32.",
    "non-finite-gradient": "A gradient or the loss is NaN or infinite. The finding is at the "
    "operation that first made such a value, as `sqrt` or `log` does at 0. Keep its input away "
    "from that point, for example by adding a small number.",
    "wrong-derivative": "The `backward` of a custom function never reads the gradient that it is "
    "given, so it breaks the chain rule. Multiply its result by that gradient.",
    "zero-gradient": "A parameter gets a gradient that is all zeros. The finding is at the "
    "operation whose derivative is zero, such as `round` or a ReLU that is never active. Use a "
    "smooth function there, or a straight-through estimator.",
}
