from torchleaf.rules.base.rule import Rule

PAGE = """
An ignore comment names a finding that is not there, or a rule that does not exist.

## Why it matters

A stale comment hides the next real finding on its line, and a misspelt one hides nothing.

## Example

```python
import torch

w = torch.randn(3, requires_grad=True)  # torchleaf: ignore[lost-leaf]
```

## Cure

```python
import torch

w = torch.randn(3, requires_grad=True)
```

## Fix safety

There is no automatic fix: the comment may be meant for a check with other settings.
"""

# It is about comments, not tensors, so it is reported where the comments are applied.
RULE = Rule("unused-suppression", PAGE, "hint", lambda evidence: ())
