from torchleaf.rules.base.rule import Rule

PAGE = """
Part of a file that uses torch was not read: it does not parse, or it is past a limit.

## Why it matters

torchleaf skips what does not parse, and every name that the skipped text mentions becomes unknown.
That hides mistakes in the rest of the file too, so the file must not pass as clean. In the example,
`w` is no longer known, and nothing could be said about its gradient.

A file uses torch if it names `torch`, or imports a library that is built on it. Newer Python syntax
and IPython's syntax are read, and are not reported. An editor shows the finding only once typing
has settled.

## Example

```python
import torch

w = torch.randn(3, requires_grad=True)
print "starting from", w
w.sum().backward()
```

## Cure

```python
import torch

w = torch.randn(3, requires_grad=True)
print("starting from", w)
w.sum().backward()
```

## Fix safety

There is no automatic fix. Where the text is not meant to run, as in an exercise with blanks, write
`# torchleaf: ignore-file[unchecked-code]`.
"""

# It is about text, not tensors, so `check/unchecked.py` reports it.
RULE = Rule("unchecked-code", PAGE, "warning", lambda evidence: ())
